"""ONNX Runtime, with any execution provider that is installed."""

from .loaded import open_session
from .settings import devices

__all__ = ["devices", "open_session"]
