"""Models and voices at rest: our folders, other projects' files, and the hub."""
