"""The concept layer: fitting it, and checking each concept."""
