"""Describes a graph's layers in the terms that the analysis has for every format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from ...shared.json_types import Json
from ...shared.measurements import Node, RuntimeGraph
from .edges import descendants
from .executions import op_name

_TRANSPOSED = {"Conv2DBackpropInput", "Conv3DBackpropInputV2"}


def _attributes(operation: Any) -> Json:
    """Those that decide a layer's work."""
    if operation.type == "MatMul" or operation.type.startswith("BatchMatMul"):
        return {"transpose_a": operation.get_attr("transpose_a" if operation.type == "MatMul" else "adj_x")}
    if operation.type in ("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"):
        return {"kernel": operation.get_attr("ksize")}
    if operation.type == "GatherV2" and (axis := tf.get_static_value(operation.inputs[2])) is not None:
        return {"axis": int(axis)}
    return {}


def _tensor(tensor: Any) -> list[Any]:
    """Bytes per element and shape. For a variable's handle, those of the variable."""
    while tensor.dtype == tf.resource and tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    dtype, shape = tensor.dtype, tensor.shape
    if tensor.op.type == "VarHandleOp":
        dtype, shape = tensor.op.get_attr("dtype"), tf.TensorShape(tensor.op.get_attr("shape"))
    known = dtype.is_numeric or dtype.is_bool
    return [dtype.size, shape.as_list() if shape.is_fully_defined() else None] if known else [None, None]


def _filters_first(op: str, dims: list[int]) -> list[int]:
    """The shape of a convolution's weights in other formats. Here the window comes first."""
    *window, channels, filters = dims
    return [channels, filters, 1, *window] if op == "DepthwiseConv2dNative" else [filters, channels, *window]


def _is_left_of_a_call(operation: Any) -> bool:
    name = operation.name
    return operation.type in ("Identity", "IdentityN") and (name.startswith("Func/") or "PartitionedCall" in name)


def describe(graph: Any, nodes: Mapping[str, Any], live: Sequence[str], inputs: Mapping[str, str]) -> RuntimeGraph:
    """`live` names the nodes that depend on an input, producers first."""
    # A loop's layers run an unknown number of times, so their shapes do not tell their work.
    looped = descendants(nodes, [name for name in nodes if nodes[name].op == "Enter"], stop_at_op="Exit")
    called = {tensor: name for name, tensor in inputs.items()}
    layers: list[Node] = []
    tensors = {}
    for operation in map(graph.get_operation_by_name, live):
        op, values = operation.type, [value for value in operation.inputs if value.op.type != "NextIteration"]
        if op in _TRANSPOSED:
            values.reverse()
        reads, writes = [called.get(value.name, value.name) for value in values], [t.name for t in operation.outputs]
        if _is_left_of_a_call(operation):
            called.update(zip(writes, reads))
            continue
        for name, tensor in zip(reads + writes, [*values, *operation.outputs]):
            tensors[name] = [None, None] if tensor.op.name in looped else _tensor(tensor)
        if op in ("Conv2D", "Conv3D", "DepthwiseConv2dNative", *_TRANSPOSED) and (dims := tensors[reads[1]][1]):
            tensors[reads[1]][1] = _filters_first(op, dims)
        if writes:
            layers.append({"name": operation.name, "op": op_name(op), "inputs": reads, "outputs": writes})
            if attributes := _attributes(operation):
                layers[-1]["attributes"] = attributes
    return {"inputs": list(inputs), "nodes": layers, "tensors": tensors}
