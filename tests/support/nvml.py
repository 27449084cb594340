"""Puts fake_nvml.c in the place of NVIDIA's library."""

import ctypes
import subprocess
from pathlib import Path

import pynvml

from nbprofile.worker.system import nvidia
from tests.support.running import need


def install(folder, monkeypatch):
    """For this process and for those that it starts, until the test ends."""
    need("cc")
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("fake_nvml.c"), "-o", library], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(library)))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(nvidia, "_library", lambda: pynvml)
