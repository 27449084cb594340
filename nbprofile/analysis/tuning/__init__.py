"""Which set-ups to try, and which one is best."""
