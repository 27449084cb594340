"""Reads, checks and edits an ONNX model in memory. Its file is never changed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ...user.errors import Error, did_you_mean
from .checks import check_weights


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the outer tensors that the body of an If or a Loop uses."""
    names = list(node.input)
    for body in subgraphs(node):
        own = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
        own.update(name for inner in body.node for name in inner.output)
        names += [name for inner in body.node for name in reads(inner) if name not in own]
    return names


def _stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.type == onnx.AttributeProto.TENSOR)
        for body in subgraphs(node):
            yield from _stored_tensors(body)


def read(path: Path) -> onnx.ModelProto:
    """The model without its external data."""
    try:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
    except (DecodeError, UnicodeDecodeError):
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise Error(f"{path} is truncated, damaged or not an ONNX model. Export or download it again.")
    return model


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The graph's own nodes, and then those in the bodies of its control flow."""
    yield from graph.node
    for node in graph.node:
        for body in subgraphs(node):
            yield from _all_nodes(body)


def name_nodes(model: onnx.ModelProto) -> bool:
    """Give each node a name of its own in the whole model, and tell whether any lacked one."""
    nodes = list(_all_nodes(model.graph))
    taken, renamed, uses = set(), False, Counter(node.name for node in nodes)
    for node in nodes:
        # OpenVINO, too, names such a node after its output.
        name = node.name if node.name and uses[node.name] == 1 else next(filter(None, node.output), node.op_type)
        while name in taken:
            name += "'"
        taken.add(name)
        if node.name != name:
            node.name, renamed = name, True
    return renamed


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


def check_external_files(model: onnx.ModelProto, path: Path) -> list[str]:
    """Check that the external files are whole, and return their paths from the model's folder."""
    sizes = external_files(model)
    for location, size in sizes.items():
        check_weights(path, path.parent / location, size, "external data")
    return list(sizes)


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
            needed.update(reads(node))
    for field, values in (
        (graph.node, reversed(kept)),
        (graph.input, [value for value in graph.input if value.name in needed]),
        (graph.initializer, [value for value in graph.initializer if value.name in needed]),
        (graph.output, [onnx.ValueInfoProto(name=name) for name in outputs]),
    ):
        replace(field, values)
    return outputs


def replace(field: Any, values: Iterable[Any]) -> None:
    values = list(values)
    del field[:]
    field.extend(values)


def real_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    # Old files list their weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def check_input_types(model: onnx.ModelProto, runtime_title: str) -> None:
    """Refuse inputs that a runtime cannot be given as numpy's arrays."""
    for value in real_inputs(model.graph):
        kind, element = str(value.type.WhichOneof("value")).removesuffix("_type"), value.type.tensor_type.elem_type
        if kind != "tensor":
            raise Error(f"The input {value.name} is of the kind {kind}. Export the model with tensors as its inputs.")
        if element == onnx.TensorProto.UNDEFINED or onnx.helper.tensor_dtype_to_np_dtype(element).isbuiltin != 1:
            raise Error(
                f"The input {value.name} takes {onnx.TensorProto.DataType.Name(element).lower()}, which numpy cannot "
                f"hold for {runtime_title}. Export the model with float32 or float16 inputs."
            )


def input_symbols(model: onnx.ModelProto) -> dict[str, list[str]]:
    return {
        value.name: [dim.dim_param for dim in value.type.tensor_type.shape.dim] for value in real_inputs(model.graph)
    }


def symbol(dim: onnx.TensorShapeProto.Dimension) -> str:
    """A dynamic dimension's name. Some exporters call all of them "?", which does not make them equal."""
    return "" if dim.dim_param.lower() in ("?", "*", "none", "-1", "unk", "unknown") else dim.dim_param


def free_inputs(model: onnx.ModelProto, fixed_too: bool) -> bool:
    """Give the inputs' unnamed dimensions names of their own, and tell whether there were any."""
    dims = [dim for value in real_inputs(model.graph) for dim in value.type.tensor_type.shape.dim]
    fixed = [dim for dim in dims if not symbol(dim) and (fixed_too or dim.dim_value <= 0)]
    for number, dim in enumerate(fixed):
        dim.dim_param = f"nbprofile_{number}"
    if fixed:
        del model.graph.value_info[:]
        for value in model.graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    return bool(fixed)
