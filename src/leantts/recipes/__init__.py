"""What is trained, in which phases, on which losses."""
