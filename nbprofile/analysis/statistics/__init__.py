"""Intervals of latencies and of their ratios."""
