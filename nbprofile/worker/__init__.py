"""Measures models. It needs only Python 3.9, numpy and a runtime, so the same code runs on every machine."""
