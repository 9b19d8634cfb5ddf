"""Training the helpers that the published recipes take for granted: the aligner and PL-BERT."""
