"""From labels to a model: the concept layer and the sparse head."""
