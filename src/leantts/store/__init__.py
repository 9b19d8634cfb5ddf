"""Files that leantts writes and downloads."""
