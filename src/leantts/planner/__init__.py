"""Chooses how a step is executed so that it fits the memory budget."""
