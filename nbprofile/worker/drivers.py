"""Explains why an accelerator cannot be used."""

from __future__ import annotations

import ctypes
import glob
import os
from pathlib import Path

from .hardware import read_text

_INTEL, _NVIDIA = "0x8086", "0x10de"
_DISPLAY_CLASS = "0x03"


def _gpu_vendors() -> set[str]:
    cards = [path for path in Path("/sys/bus/pci/devices").glob("*") if read_text(path / "class")[:4] == _DISPLAY_CLASS]
    return {read_text(card / "vendor").strip() for card in cards}


def has_gpu() -> bool:
    return bool(_gpu_vendors() & {_INTEL, _NVIDIA})


def _has_library(name: str) -> bool:
    try:
        ctypes.CDLL(name)
    except OSError:
        return False
    return True


def _closed(pattern: str) -> str | None:
    nodes = sorted(glob.glob(pattern))
    if nodes and not any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        return f"You may not open {nodes[0]}: run `sudo usermod -aG render $USER` and log in again."
    return None


def why_no_intel_gpu() -> str:
    if not _has_library("libOpenCL.so.1"):
        cause = (
            "The OpenCL loader (libOpenCL.so.1) is missing, and an Intel GPU needs it and Intel's OpenCL driver: "
            "run `sudo apt install ocl-icd-libopencl1 intel-opencl-icd`."
        )
    elif not glob.glob("/etc/OpenCL/vendors/intel*.icd"):
        cause = "Intel's OpenCL driver is missing: run `sudo apt install intel-opencl-icd`."
    else:
        cause = (
            _closed("/dev/dri/renderD*") or "Intel's OpenCL driver finds no GPU: update it, and check with `clinfo`."
        )
    vendors = _gpu_vendors()
    if _INTEL in vendors:
        return cause
    if _NVIDIA in vendors:
        return f'OpenVINO drives Intel GPUs; for the NVIDIA GPU here, pass device="cuda" with another runtime. {cause}'
    return f"{cause} No Intel GPU is on this machine's PCI bus either."


def why_no_npu() -> str:
    if not glob.glob("/dev/accel/accel*"):
        return "There is no /dev/accel device: this machine has no NPU, or the intel_vpu kernel driver is missing."
    return _closed("/dev/accel/accel*") or "Intel's NPU driver is missing: install intel-level-zero-npu."
