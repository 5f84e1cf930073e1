"""Where tasks are done: in this process, or in the services."""
