"""What one call is: an inference, a training step or a whole script."""
