"""`report.html`, and TensorBoard logs: a run as it sounds and as it learns."""
