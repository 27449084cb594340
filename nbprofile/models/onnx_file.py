"""Reads the layers of an ONNX file. Runtimes rename and split them, so the file itself is the reference."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ..record.errors import Error, did_you_mean
from .checks import check_weights

# Constants up to this size may hold shapes or axes, which shape inference has to read.
_SMALL = 256
_ATTRIBUTES = {"transA": "transpose_a", "kernel_shape": "kernel"}
_RANDOM = {"RandomNormal", "RandomUniform"}


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the outer tensors that the body of an If or a Loop uses."""
    names = list(node.input)
    for body in _subgraphs(node):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        names += [name for inner in body.node for name in _reads(inner) if name not in own]
    return names


def _stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.type == onnx.AttributeProto.TENSOR)
        for body in _subgraphs(node):
            yield from _stored_tensors(body)


def read(path: Path) -> onnx.ModelProto:
    """The model without its external data. Each node has a name of its own."""
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except (DecodeError, UnicodeDecodeError):
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise Error(f"{path} is truncated, damaged or not an ONNX model. Export or download it again.")
    taken = set()
    for node in model.graph.node:
        # OpenVINO, too, names such a node after its output.
        name = node.name if node.name and node.name not in taken else next(filter(None, node.output), node.op_type)
        while name in taken:
            name += "'"
        taken.add(name)
        if node.name != name:
            node.name = name
    return model


def external_files(model: onnx.ModelProto) -> dict[str, int]:
    """The files that hold the model's weights, and the least size of each."""
    sizes: dict[str, int] = {}
    for tensor in _stored_tensors(model.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entry = {item.key: item.value for item in tensor.external_data}
            end = sum(int(entry[key]) for key in ("offset", "length") if entry.get(key, "").isdigit())
            location = entry.get("location", "")
            sizes[location] = max(sizes.get(location, 0), end)
    return sizes


def check_external_files(model: onnx.ModelProto, path: Path) -> None:
    for location, size in external_files(model).items():
        check_weights(path, path.parent / location, size, "external data")


def cut(model: onnx.ModelProto, names: Sequence[str]) -> list[str]:
    """End the model at these layers or tensors, and return its new outputs."""
    graph = model.graph
    ends = {name: [name] for node in graph.node for name in node.output}
    ends.update({node.name: list(node.output[:1] if node.op_type == "Dropout" else node.output) for node in graph.node})
    for name in names:
        if name not in ends:
            hint = did_you_mean(name, ends) or " A run's `layers` lists them under `sources`."
            raise Error(f'`cut_at` names "{name}", which is no layer of the model.{hint}')
    outputs = list(dict.fromkeys(tensor for name in names for tensor in ends[name] if tensor))
    needed, kept = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(_reads(node))
    for field, values in (
        (graph.node, reversed(kept)),
        (graph.input, [value for value in graph.input if value.name in needed]),
        (graph.initializer, [value for value in graph.initializer if value.name in needed]),
        (graph.output, [onnx.ValueInfoProto(name=name) for name in outputs]),
    ):
        _replace(field, values)
    return outputs


def _replace(field: Any, values: Iterable[Any]) -> None:
    values = list(values)
    del field[:]
    field.extend(values)


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    # Old files list their weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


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
            reads = _reads(node)
            if node.op_type in _RANDOM or live.intersection(reads):
                live.update(filter(None, node.output))
                described = {"name": node.name, "op": node.op_type, "inputs": reads, "outputs": list(node.output)}
                attributes = {
                    _ATTRIBUTES[item.name]: list(item.ints) or item.i for item in node.attribute if item.name in _ATTRIBUTES
                }
                self._nodes.append({**described, "attributes": attributes} if attributes else described)

    def for_worker(self) -> dict[str, Any]:
        """What it takes to choose valid inputs."""
        bare = self._model.graph
        shapes = {value.name: value.type.tensor_type.shape.dim for value in bare.input[: len(self._inputs)]}
        integers = any(value.type.tensor_type.elem_type not in (1, 10, 11) for value in bare.input[: len(self._inputs)])
        return {
            "symbols": {name: [dim.dim_param for dim in dims] for name, dims in shapes.items()},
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
    _replace(value.type.tensor_type.shape.dim, [onnx.TensorShapeProto.Dimension(dim_value=dim) for dim in shape])
