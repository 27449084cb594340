"""Connects and logs in to an SSH host."""
