"""Scores of a voice: word errors, likeness and quality."""
