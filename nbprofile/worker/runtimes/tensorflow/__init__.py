"""TensorFlow, on the CPU and on NVIDIA GPUs."""

from .loaded import open_session, read_ahead
from .settings import VERSION, devices

__all__ = ["VERSION", "devices", "open_session", "read_ahead"]
