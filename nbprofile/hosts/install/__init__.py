"""Puts the worker and the runtimes on another machine."""
