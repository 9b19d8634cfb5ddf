"""WaveGlow (Prenger, Valle and Catanzaro, 2019): a flow between audio and noise, given a mel."""
