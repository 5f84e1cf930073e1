"""The pretrained models: finding their files, and running them."""
