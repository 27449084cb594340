"""Machines: they move files, and start, watch and stop a command."""
