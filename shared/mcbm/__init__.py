"""Turn a trained image classifier into one that explains every prediction with a few named concepts."""
