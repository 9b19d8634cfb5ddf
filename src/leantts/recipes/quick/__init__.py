"""`quick` and `voice`: fine-tuning without critics, in minutes."""
