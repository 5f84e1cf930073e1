"""From units to named concepts."""
