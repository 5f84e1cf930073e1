"""Paid calls to a multimodal LLM: what is asked, where it goes, what it costs, and the cap on that."""
