"""Tacotron 2 (Shen et al., 2018), as NVIDIA built it: from symbols to a mel, a frame at a time."""
