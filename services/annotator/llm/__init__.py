"""Labelling with a multimodal LLM."""
