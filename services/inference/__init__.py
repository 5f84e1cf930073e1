"""From a model and a photo to an explained prediction."""
