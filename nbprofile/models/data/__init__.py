"""Real inputs and their labels, as files that a worker can read."""
