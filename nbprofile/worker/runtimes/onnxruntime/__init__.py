"""ONNX Runtime, with any execution provider that is installed."""

from .. import Backend
from .loaded import load_plainly, open_session, quantize
from .providers import can_probe, devices
from .settings import VERSION

__all__ = ["VERSION", "can_probe", "devices", "open_session", "quantize"]
BACKEND = Backend(VERSION, devices, open_session, load_plainly=load_plainly, quantize=quantize, can_probe=can_probe)
