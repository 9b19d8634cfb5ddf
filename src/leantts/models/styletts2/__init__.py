"""StyleTTS 2 (Li et al., 2023, arXiv:2306.07691)."""
