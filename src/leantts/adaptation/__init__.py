"""Speaker adaptation of a StyleTTS 2 without style encoders: alignment, post-filters, cloning."""
