"""Which models there are, and what can run them. It imports nothing heavy, so that menus can be built from it."""

import os
import sys
from typing import Any

from ..request.request import is_module, is_torch_model

DEMO_NAMES = ("resnet18", "resnet50", "mobilenet", "transformer", "detector")
RUNTIMES = {"openvino": "OpenVINO", "onnxruntime": "ONNX Runtime", "torch": "PyTorch", "tensorflow": "TensorFlow"}
_ALSO = {".onnx": ["onnxruntime"], ".pb": ["tensorflow"], ".pbtxt": ["tensorflow"]}


def is_model_object(value: Any) -> bool:
    # Whoever holds such a model has imported its runtime.
    return is_module(value) or isinstance(value, getattr(sys.modules.get("openvino"), "Model", ()))


def runtimes_for(model: Any) -> list[str]:
    """The default comes first."""
    if is_torch_model(model):
        return ["torch", "openvino"]
    if not isinstance(model, str | os.PathLike) or model == "demo:detector":
        return ["openvino"]
    if str(model).startswith("demo:"):
        return ["openvino", "onnxruntime", "torch"]
    return ["openvino", *_ALSO.get(".pb" if os.path.isdir(model) else os.path.splitext(model)[1].lower(), [])]
