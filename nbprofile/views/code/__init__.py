"""Code that repeats a measurement or deploys its model."""
