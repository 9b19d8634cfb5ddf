"""Training from a YAML file of yl4579/StyleTTS2."""
