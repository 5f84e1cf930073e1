"""The frozen image model: pixels in, features and feature maps out."""
