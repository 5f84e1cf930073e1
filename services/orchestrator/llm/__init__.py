"""What a run needs to use an LLM: its tasks, its budget and its records."""
