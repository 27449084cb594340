"""Ties a run's kernels to the layers of its model, and finds their work."""
