"""Reads the events of PyTorch's profiler, for the worker and for the importer."""
