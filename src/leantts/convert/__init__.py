"""Other projects' weight files, and the names that they use."""
