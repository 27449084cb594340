"""What OpenVINO's performance counters and execution graph mean, for the worker and the importers alike."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

from .json_types import Json
from .operations import family

CONSTANTS = {"Const", "Constant", "Data"}
# These have rows, and do no work. The CPU plugin's names stand beside the GPU plugin's.
NO_KERNELS = {"Input", "Input_layout", "Parameter", "Output", "Result", *CONSTANTS}
# The GPU plugin runs these on the host, and its counters miss that work.
HOST_LAYERS = {"DetectionOutput", "NonMaxSuppression", "Proposal"}

_SUBGRAPH = re.compile(r"subgraph(\d+): ?")
_PRECISIONS = {
    **{f"{kind}{bits}": f"fp{bits}" for kind in ("f", "fp") for bits in (16, 32, 64)},
    **{"bf16": "bf16", "i8": "int8", "u8": "int8", "i32": "int32", "i64": "int64", "boolean": "bool"},
}
_FLOATS = ("f32", "f16", "bf16")
_BYTES = ("u8", "i8")
_PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Recurrent"}
_FUSED = {"Subgraph", "MHA"}


def split_subgraph(row_name: str) -> tuple[int, str]:
    """The number of a row's subgraph under HETERO, which is 0 otherwise, and its name without that prefix."""
    prefix = _SUBGRAPH.match(row_name)
    return (int(prefix[1]), row_name[prefix.end() :]) if prefix else (0, row_name)


def origins(node: Json) -> list[str]:
    """The model's layers that a node of the execution graph was made of."""
    return list(dict.fromkeys(filter(None, node.get("originalLayersNames", "").split(","))))


def kernel_name(stated: str) -> str | None:
    return None if stated in ("undef", "") else stated


def runs_on_host(op: str, kernel: str) -> bool:
    """Whether the CPU does the work of a kernel of the GPU plugin."""
    return kernel == "CPU" or "cpu_impl" in kernel or (op in HOST_LAYERS and kernel.startswith("undef"))


def precision(element_type: str) -> str | None:
    """Our name for one of OpenVINO's types, such as "fp32" for "f32" or "FP32"."""
    return _PRECISIONS.get(element_type.lower())


def precision_in_name(kernel: str, device: str | None) -> str | None:
    """The precision that a kernel's name ends with. On a GPU, a single underscore comes before a memory layout."""
    return precision(kernel.rpartition("_" if device == "CPU" else "__")[2])


def _multiplies_bytes(node: Json) -> bool:
    """Whether it is a quantized product, which may write floats. A fused one has a signed operand, unlike a mask."""
    op, inputs = node.get("layerType", ""), node["input_types"]
    return bool(inputs) and inputs[0] in _BYTES and (family(op) in _PRODUCTS or (op in _FUSED and "i8" in inputs))


def _arithmetic(node: Json) -> str:
    # This is the narrowest type among the inputs, or that of the first: maybe a mask, an index or a compressed weight.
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
    """The precision that each node of an execution graph computes in, from its `input_types` and what it `reads`.

    `booleans` names the model's layers that write truth values, which the plugins store as bytes.
    """
    found: list[str | None] = []
    for node in graph:
        kind = _arithmetic(node)
        if kind in _BYTES:
            sources = [found[other] == "bool" for other in node["reads"][:1] if not node["origins"]]
            kind = "boolean" if any(sources) or any(name in booleans for name in node["origins"]) else kind
        found.append(None if kind in ("", "dynamic") else precision(kind) or kind)
    return found
