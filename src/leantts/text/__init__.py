"""From written text to a model's tokens."""
