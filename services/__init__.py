"""The six services, the orchestrator that walks them, and the command line."""
