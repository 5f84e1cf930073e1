"""The mcbm command: one module per subcommand."""
