"""The structure of an ONNX model, without its weights. Runtimes rename and split layers, so this is the reference."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..record import files
from .onnx_file import reads, real_inputs, replace, symbol

# Constants up to this size may hold shapes or axes, which shape inference has to read.
_SMALL = 256
_ATTRIBUTES = {"transA": "transpose_a", "kernel_shape": "kernel", "axis": "axis"}
_RANDOM = {"RandomNormal", "RandomUniform"}


def _port(value: onnx.ValueInfoProto) -> dict[str, Any]:
    kind = value.type.tensor_type
    dims = [dim.dim_value if dim.dim_value > 0 else symbol(dim) for dim in kind.shape.dim]
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
    except KeyError:
        dtype = np.dtype(object)
    return {
        "name": value.name,
        "dims": dims if kind.HasField("shape") else None,
        "dtype": dtype.name if dtype.isbuiltin == 1 else "object",
    }


def _item_bytes(element_type: int) -> float | None:
    if element_type in (onnx.TensorProto.INT4, onnx.TensorProto.UINT4):
        return 0.5
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(element_type).itemsize
    except KeyError:
        return None


def _known_tensors(graph: onnx.GraphProto) -> dict[str, list[Any]]:
    known: dict[str, list[Any]] = {}
    for value in (*graph.input, *graph.value_info, *graph.output):
        kind = value.type.tensor_type
        dims = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in kind.shape.dim]
        known[value.name] = [_item_bytes(kind.elem_type), dims if kind.HasField("shape") and -1 not in dims else None]
    known.update({tensor.name: [_item_bytes(tensor.data_type), list(tensor.dims)] for tensor in graph.initializer})
    return known


class Outline:
    """An ONNX model's structure, without its weights."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self._inputs = [value.name for value in real_inputs(graph)]
        self._model = onnx.ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import)
        self._model.functions.extend(model.functions)
        bare = self._model.graph
        bare.input.extend(real_inputs(graph))
        weights = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
                weights[node.output[0]] = node.attribute[0].t
            else:
                bare.node.append(node)
        for name, tensor in weights.items():
            if math.prod(tensor.dims) <= _SMALL and tensor.data_location != onnx.TensorProto.EXTERNAL:
                bare.initializer.append(tensor)
                bare.initializer[-1].name = name
            else:
                bare.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))

        live = set(self._inputs)
        self._nodes: list[dict[str, Any]] = []
        for node in bare.node:
            names = reads(node)
            if node.op_type in _RANDOM or live.intersection(names):
                live.update(filter(None, node.output))
                described = {"name": node.name, "op": node.op_type, "inputs": names, "outputs": list(node.output)}
                attributes = {
                    _ATTRIBUTES[item.name]: list(item.ints) or item.i
                    for item in node.attribute
                    if item.name in _ATTRIBUTES
                }
                self._nodes.append({**described, "attributes": attributes} if attributes else described)

    def save(self, path: Path) -> None:
        bare = onnx.ModelProto()
        bare.CopyFrom(self._model)
        # The inputs that stand for weights become weights again, without content.
        for value in bare.graph.input[len(self._inputs) :]:
            kind = value.type.tensor_type
            dims = [dim.dim_value for dim in kind.shape.dim]
            bare.graph.initializer.add(
                name=value.name, data_type=kind.elem_type, dims=dims, data_location=onnx.TensorProto.EXTERNAL
            )
        files.write(path, bare.SerializeToString())

    @classmethod
    def load(cls, path: Path) -> "Outline":
        return cls(onnx.ModelProto.FromString(path.read_bytes()))

    def for_worker(self) -> dict[str, Any]:
        """What it takes to choose valid inputs."""
        ports = [_port(value) for value in self._model.graph.input[: len(self._inputs)]]
        integers = any("int" in port["dtype"] for port in ports)
        return {
            "ports": ports,
            "node_count": max(1, len(self._nodes)),
            "nodes": self._nodes if integers else [],
            "tensors": _known_tensors(self._infer(self._model).graph) if integers else {},
        }

    @staticmethod
    def _infer(model: onnx.ModelProto) -> onnx.ModelProto:
        try:
            return onnx.shape_inference.infer_shapes(model, data_prop=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            return model

    def graph(self, input_shapes: Mapping[str, list[int]], reported: Mapping[str, list[Any]]) -> dict[str, Any]:
        """The layers and their tensors at these input shapes. `reported` holds the tensors that the runtime told of."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for value in model.graph.input:
            if value.name in input_shapes:
                _set_shape(value, input_shapes[value.name])
        model = self._infer(model)
        known = _known_tensors(model.graph)
        used = dict.fromkeys(name for node in self._nodes for name in (*node["inputs"], *node["outputs"]) if name)
        if any(known.get(name, [None, None])[1] is None and name not in reported for name in used):
            # Inference loses track where shapes are computed. The runtime's shapes let it go on from there.
            for value in model.graph.value_info:
                if reported.get(value.name, [None, None])[1] is not None and known[value.name][1] is None:
                    _set_shape(value, reported[value.name][1])
            known = _known_tensors(self._infer(model).graph)
        tensors = {}
        for name in used:
            size, dims = known.get(name, [None, None])
            tensors[name] = [size, dims] if dims is not None else reported.get(name, [size, None])
        return {"inputs": self._inputs, "nodes": self._nodes, "tensors": tensors}


def _set_shape(value: onnx.ValueInfoProto, shape: Sequence[int]) -> None:
    value.type.tensor_type.shape.SetInParent()
    replace(value.type.tensor_type.shape.dim, [onnx.TensorShapeProto.Dimension(dim_value=dim) for dim in shape])
