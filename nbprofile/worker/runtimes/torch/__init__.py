"""PyTorch in eager mode: inference and training steps, on the CPU and on NVIDIA GPUs."""

from .loaded import open_session, ports
from .settings import VERSION, devices, measure_peaks, why_no_cuda

__all__ = ["VERSION", "convert", "devices", "measure_peaks", "open_session", "ports", "why_no_cuda"]


def convert(variant: dict[str, object]) -> dict[str, object]:
    # Only this needs OpenVINO.
    from .to_openvino import write_ir

    return write_ir(variant)
