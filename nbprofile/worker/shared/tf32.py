"""Tells TF32 from FP32 on an NVIDIA GPU.

Their tensors are the same, and a switch only allows TF32: cuDNN and cuBLAS then choose for each layer. The names of the
kernels that ran show their choice.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

# Tensor cores take FP32 operands only as TF32, and CUTLASS names their kernels "tensorop".
_ON_TENSOR_CORES = re.compile(r"tf32|tensorop", re.IGNORECASE)


def precision(of_tensors: str | None, kernel_names: Iterable[str]) -> str | None:
    """The precision of a layer's arithmetic."""
    return "tf32" if of_tensors == "fp32" and any(map(_ON_TENSOR_CORES.search, kernel_names)) else of_tensors
