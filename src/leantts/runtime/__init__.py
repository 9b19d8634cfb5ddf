"""Devices, memory, recomputation and randomness."""
