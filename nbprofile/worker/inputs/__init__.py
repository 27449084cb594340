"""The shapes and values that a model is fed."""
