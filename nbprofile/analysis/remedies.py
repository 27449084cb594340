"""The options that follow a piece of advice, where there are any."""

from collections.abc import Callable, Sequence
from typing import Any

from ..record.fileformat import Record
from .operations import layer_name

Json = dict[str, Any]

_LARGER_BATCH = 8
_MORE_ROUNDS = 3


def _cut_before(record: Record, layers: Sequence[str]) -> Json | None:
    """Only where those layers end the model, as a detector's box filtering does."""
    nodes = record["graph"]["nodes"]
    stray = {name for kernel in record["kernels"] if kernel["layer"] in layers for name in kernel["sources"]}
    own = [node for node in nodes if layer_name(node) in stray]
    written = {name for node in own for name in node["outputs"]}
    if any(written.intersection(node["inputs"]) for node in nodes if layer_name(node) not in stray):
        return None
    read = {name for node in own for name in node["inputs"]} - written
    ends = [node["name"] for node in nodes if read.intersection(node["outputs"])]
    return {"cut_at": ends, "labels": None} if ends else None


def _other_kernels(record: Record, layers: Sequence[str]) -> Json | None:
    reference = record.get("reference") or ""
    is_onnx = reference.lower().endswith(".onnx") or (reference.startswith("demo:") and reference != "demo:detector")
    if record["settings"]["precision"] in ("fp16", "bf16"):
        return {"precision": "fp32"}
    plain = record["options"]["device"] == "CPU" and not {"config", "extensions"} & set(record["options"])
    return {"runtime": "onnxruntime"} if is_onnx and plain else None


def _larger_batch(record: Record, layers: Sequence[str]) -> Json | None:
    options = record["options"]

    def larger(dims: list[int]) -> list[int]:
        return [_LARGER_BATCH * options.get("batch", dims[0]), *dims[1:]] if len(dims) > 1 else dims

    if "shapes" not in options:
        return {"batch": _LARGER_BATCH * options.get("batch", record["settings"]["batch"])}
    shapes = options["shapes"]
    scaled = {name: larger(dims) for name, dims in shapes.items()} if isinstance(shapes, dict) else larger(shapes)
    return {"shapes": scaled, "batch": None}


_CHANGES: dict[str, Callable[[Record, Sequence[str]], Json | None]] = {
    "cpu_fallback": _cut_before,
    "reference_kernel": _other_kernels,
    "small_model": _larger_batch,
    "wide_interval": lambda record, layers: {"rounds": _MORE_ROUNDS * len(record["rounds"])},
}


def options_for(record: Record, kind: str, layers: Sequence[str]) -> Json | None:
    """All that `profile` needs besides the model: the run's own options, with the change."""
    measured = not record.get("script") and "imported" not in record
    change = _CHANGES[kind](record, layers) if measured and kind in _CHANGES else None
    return change and {name: value for name, value in {**record["options"], **change}.items() if value is not None}
