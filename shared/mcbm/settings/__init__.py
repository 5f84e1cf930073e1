"""What a user sets for a run, and what an operator sets for a service."""
