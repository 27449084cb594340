"""Which models there are, and what can run them. It imports nothing heavy, so that menus can be built from it."""

import os
import sys
from typing import Any

DEMO_NAMES = ("resnet18", "resnet50", "mobilenet", "transformer", "detector")
RUNTIMES = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime"}
_BY_SUFFIX = {".onnx": ["openvino", "onnxruntime"]}


def is_model_object(value: Any) -> bool:
    # Whoever holds such a model has imported its runtime.
    return isinstance(value, getattr(sys.modules.get("openvino"), "Model", ()))


def runtimes_for(model: Any) -> list[str]:
    """The default comes first."""
    if not isinstance(model, str | os.PathLike) or model == "demo:detector":
        return ["openvino"]
    if str(model).startswith("demo:"):
        return ["openvino", "onnxruntime"]
    return _BY_SUFFIX.get(os.path.splitext(model)[1].lower(), ["openvino"])
