"""The order of the stages, and the run folder that they fill."""
