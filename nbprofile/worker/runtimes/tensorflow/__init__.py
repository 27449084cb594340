"""TensorFlow, on the CPU and on NVIDIA GPUs."""

from .. import Backend
from .loaded import load_plainly, open_session, read_ahead
from .settings import VERSION, devices

BACKEND = Backend(VERSION, devices, open_session, read_ahead=read_ahead, load_plainly=load_plainly)
