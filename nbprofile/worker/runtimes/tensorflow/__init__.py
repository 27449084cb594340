"""TensorFlow, on the CPU and on NVIDIA GPUs."""

from .loaded import open_session, read_ahead
from .settings import VERSION, devices

# The probes are ONNX files.
RUNS_PROBES = False

__all__ = ["RUNS_PROBES", "VERSION", "devices", "open_session", "read_ahead"]
