"""The recipe `waveglow`."""
