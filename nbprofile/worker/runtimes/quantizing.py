"""Quantizes a model to INT8 with NNCF. It runs on the user's own machine, where NNCF is installed."""

from __future__ import annotations

import importlib
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..inputs.feed import Feed
from ..protocol import Failure
from ..shared.messages import Variant
from . import attempt

_MOST_SAMPLES = 300


def quantize(model: Any, feed: Feed, ops: set[str], variant: Variant) -> Any:
    """`model` is OpenVINO's or ONNX's, and `ops` are its types of operation."""
    if ops & {"FakeQuantize", "QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "MatMulInteger"}:
        raise Failure(f"{variant['label']} is quantized already. Leave `precision` out.")
    # NNCF reports usage unless it finds itself in CI, or without its telemetry client.
    os.environ["NNCF_CI"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    nncf = importlib.import_module("nncf")
    nncf.set_log_level(logging.ERROR)
    made_up = feed.unreal_inputs() if feed.from_data else list(feed.shapes)
    Path(variant["made_up_list"]).write_text(json.dumps(made_up), encoding="utf-8")
    # From all over the data, which may be sorted by class.
    batches = max(1, feed.samples // feed.per_call)
    numbers = np.unique(np.linspace(0, batches - 1, max(1, _MOST_SAMPLES // feed.per_call)).astype(int)).tolist()
    attends = ops & {"Softmax", "ScaledDotProductAttention", "Attention"} and not any(
        "Conv" in op and "Convert" not in op for op in ops
    )
    with attempt(
        f"quantize {variant['label']}", "Check `data` and `shapes`, or quantize it yourself and pass the result"
    ):
        return nncf.quantize(
            model,
            nncf.Dataset(numbers, feed.values),
            subset_size=len(numbers),
            model_type=nncf.ModelType.TRANSFORMER if attends else None,
        )
