"""Runs on a server: the API, its client, and each run's process."""
