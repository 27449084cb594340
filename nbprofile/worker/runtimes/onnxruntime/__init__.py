"""ONNX Runtime, with any execution provider that is installed."""

from .loaded import open_session, quantize
from .settings import VERSION, devices

__all__ = ["VERSION", "devices", "open_session", "quantize"]
