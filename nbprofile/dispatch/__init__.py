"""Drives jobs on machines and turns their events into runs."""
