"""The precision that each kernel of an execution graph computes in.

OpenVINO's `runtimePrecision` is the narrowest type among a kernel's inputs, or that of its first. That may be a mask,
an index or a compressed weight.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from ...shared.json_types import Json

_NAMES = {"f32": "fp32", "f16": "fp16", "f64": "fp64", "i8": "int8", "u8": "int8", "i32": "int32", "i64": "int64"}
_NAMES.update(boolean="bool")
_FLOATS = ("f32", "f16", "bf16")
_BYTES = ("u8", "i8")
_PRODUCTS = {"Convolution", "Deconvolution", "FullyConnected", "MatMul", "Gemm", "RNNCell", "RNNSeq"}
_FUSED = {"Subgraph", "MHA"}


def _multiplies_bytes(node: Json) -> bool:
    """A quantized product writes floats too. A fused one has a signed operand, and a mask never is."""
    op, inputs = node.get("layerType"), node["input_types"]
    return bool(inputs) and inputs[0] in _BYTES and (op in _PRODUCTS or (op in _FUSED and "i8" in inputs))


def _arithmetic(node: Json) -> str:
    stated = str(node.get("runtimePrecision", "")).lower()
    # With weights stored in half precision, it states theirs. The kernel's name tells what it computes in.
    named = node.get("primitiveType", "").rpartition("_")[2].lower()
    outputs = node.get("outputPrecisions", "").lower().split(",")
    if stated not in _FLOATS and _multiplies_bytes(node):
        return "i8"
    if stated in _BYTES and outputs == ["boolean"]:
        return "boolean"
    return next((kind for kind in (named, stated, *node["input_types"], *outputs) if kind in _FLOATS), stated)


def precisions(graph: Sequence[Json], booleans: Container[str]) -> list[str | None]:
    """`booleans` names the model's layers that write truth values, which the plugins store as bytes."""
    found: list[str | None] = []
    for node in graph:
        kind = _arithmetic(node)
        if kind in _BYTES:
            sources = [found[other] == "bool" for other in node["reads"][:1] if not node["origins"]]
            kind = "boolean" if any(sources) or any(name in booleans for name in node["origins"]) else kind
        found.append(None if kind in ("", "dynamic") else _NAMES.get(kind, kind))
    return found
