"""ONNX Runtime, with any execution provider that is installed."""

from .loaded import open_session, quantize
from .providers import can_probe, devices
from .settings import VERSION

__all__ = ["VERSION", "can_probe", "devices", "open_session", "quantize"]
