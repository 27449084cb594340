"""All that the worker asks of the operating system and of drivers."""
