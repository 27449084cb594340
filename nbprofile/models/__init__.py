"""From what the user gave to files that a worker can load."""
