"""What the user asked for: a model and its checked options."""
