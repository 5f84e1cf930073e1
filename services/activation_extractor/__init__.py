"""From the user's photos and classifier to features and a black box."""
