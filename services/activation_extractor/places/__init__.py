"""The default recipe's places: what the helper models see at each, and the backbone's own features there."""
