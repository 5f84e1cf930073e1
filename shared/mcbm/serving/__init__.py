"""What every server needs, whatever it serves."""
