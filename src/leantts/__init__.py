"""StyleTTS 2 text-to-speech that trains on the hardware people have."""
