"""Naming with a multimodal LLM."""
