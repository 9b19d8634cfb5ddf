"""The recipes of the StyleTTS 2 paper: `stage1`, `stage2`, `styletts2` and `full`."""
