"""What to change in a run, or to know about it."""
