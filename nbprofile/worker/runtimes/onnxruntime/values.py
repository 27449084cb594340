"""Text, maps and sequences, as ONNX Runtime takes and gives them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...inputs.feed import Array


def as_input(values: Array) -> Array:
    """Text goes in as Python strings. The runtime misreads bytes that fill their array's width."""
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8")
    return values.astype(object) if values.dtype.kind == "U" else values


def as_array(result: Any) -> Array | None:
    """An output as one array, so that it can be checked and compared. None for an optional one that is absent.

    A map gives its values in the order of its keys. A sequence gives a row per item, or one flat array if they differ.
    """
    if isinstance(result, dict):
        return np.array([result[key] for key in sorted(result)])
    if isinstance(result, list):
        items = [item for item in map(as_array, result) if item is not None]
        if len({item.shape for item in items}) > 1:
            return np.concatenate([item.reshape(-1) for item in items])
        return np.array(items)
    if isinstance(result, np.ndarray):
        return result.astype(str) if result.dtype.kind == "O" else result
    return None
