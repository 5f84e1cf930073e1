"""Tensor routines that several services share, and the hardware that they run on."""
