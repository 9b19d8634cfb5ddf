"""The recipe `tacotron2`."""
