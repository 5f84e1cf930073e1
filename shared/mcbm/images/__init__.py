"""From a user's image files to a model's pixels."""
