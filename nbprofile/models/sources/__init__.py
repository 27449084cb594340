"""Models that are not the user's own files: the Hub's, the demos and the probes."""
