"""Reads and checks each kind of model file."""
