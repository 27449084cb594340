"""What the worker and the client both use. It needs only the standard library."""
