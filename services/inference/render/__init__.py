"""Explanations as pictures, files and words."""
