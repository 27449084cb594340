"""Gives a framework's names back to the layers that OpenVINO made of its model.

OpenVINO turns one operation into several, of which only the last has its name, and when it removes the transposes
around convolutions that name goes too. A second conversion, in which every operation is an output, keeps all names.
Its layers are matched to the real ones by their weights. Where that cannot be done, as inside a SavedModel's functions,
TensorFlow's graph is read from the file, and layers are matched by their place in it.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import openvino as ov
from openvino.frontend import FrontEndManager

from ...protocol import Json
from .. import message_fields

_GENERATED = re.compile(r"[A-Z][A-Za-z0-9]*_\d+")
_ONLY_LAYOUT = {"Transpose", "Reshape", "Squeeze", "Unsqueeze", "Convert"}
# Where no name is found, these stand for themselves, and those belong to the layer before them.
_LEADERS = re.compile(r"Convolution|MatMul|Pool")
_FOLLOWERS = {"Relu", "Clamp", "Sigmoid", "Tanh", "Swish", "HSwish", "Elu", "Add", "Subtract", "Multiply", "Divide"}
# TensorFlow's operations that each of OpenVINO's may come from, where the names differ.
_MADE_FROM = {
    "Add": "AddV2 AddN BiasAdd",
    "Multiply": "Mul",
    "Subtract": "Sub FusedBatchNorm FusedBatchNormV3",
    "BatchNormInference": "FusedBatchNorm FusedBatchNormV3",
    "Divide": "RealDiv",
    "Clamp": "Relu6",
    "PRelu": "LeakyRelu",
    "ReduceMean": "Mean",
    "ReduceMax": "Max",
    "Concat": "ConcatV2",
    "Pad": "PadV2 MirrorPad",
    "Interpolate": "ResizeBilinear ResizeNearestNeighbor",
}
# Each of these becomes exactly one operation.
_LANDMARKS = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Convolution", "GroupConvolution"), 1),
    **dict.fromkeys(("Conv2DBackpropInput", "ConvolutionBackpropData"), 2),
    **dict.fromkeys(("MaxPool", "MaxPoolV2", "MaxPool3D"), 3),
}
_HANDS_ON = {*_ONLY_LAYOUT, "Identity", "IdentityN", "ExpandDims", "Cast", "StopGradient"}
_CALL = re.compile(r"(?:^|(?<=/))(?:Stateful)?PartitionedCall(?:_\d+)?/")

# Each node's operation and producers, producers first.
Flow = dict[str, tuple[str, list[str]]]


def ending_at(path: str, tensors: Sequence[str]) -> ov.Model | None:
    """The model with these tensors for outputs, which keeps their names. None if the file has no such tensors."""
    with suppress(Exception):
        frontend = FrontEndManager().load_by_model(path)
        loaded = frontend.load(path)
        loaded.override_all_outputs([loaded.get_place_by_tensor_name(name) for name in tensors])
        return frontend.convert(loaded)
    return None


def starting_at(path: str, shapes: Mapping[str, list[int]], ends: Sequence[str]) -> ov.Model | None:
    """The model with these tensors among its inputs. None if all are inputs already, or the file lacks one."""
    with suppress(Exception):
        frontend = FrontEndManager().load_by_model(path)
        loaded = frontend.load(path)
        inputs = loaded.get_inputs()
        inner = sorted(set(shapes).difference(*(place.get_names() for place in inputs)))
        whole = ending_at(path, inner) if inner else None
        if whole:
            places = [loaded.get_place_by_tensor_name(name) for name in inner]
            outputs = [loaded.get_place_by_tensor_name(name) for name in ends] or loaded.get_outputs()
            loaded.extract_subgraph([*inputs, *places], outputs)
            for name, place in zip(inner, places):
                loaded.set_partial_shape(place, ov.PartialShape(shapes[name]))
                loaded.set_element_type(place, whole.output(name).get_element_type())
            model = frontend.convert(loaded)
            for parameter in (each for each in model.get_parameters() if not each.output(0).get_target_inputs()):
                model.remove_parameter(parameter)
            return model
    return None


def _own_name(op: ov.Node) -> str | None:
    name: str = op.get_friendly_name()
    tensors = op.output(0).get_names()
    if name.isdigit():
        # TFLite numbers its operations, and names their outputs.
        return str(min(tensors, default=name))
    return name if tensors or not _GENERATED.fullmatch(name) else None


def _signatures(model: ov.Model) -> list[tuple[ov.Node, int]]:
    """Each layer that depends on an input, with a number that does not depend on layouts."""
    weights: dict[str, tuple[float, ...]] = {}
    live: dict[str, int] = {}
    found = []
    for op in model.get_ordered_ops():
        kind, producers = op.get_type_name(), [value.get_node().get_name() for value in op.input_values()]
        own = tuple(sorted(total for producer in producers for total in weights.get(producer, ())))
        before = tuple(live[producer] for producer in producers if producer in live)
        if kind == "Constant" and op.get_byte_size() > 64 and op.get_element_type() != ov.Type.string:
            weights[op.get_name()] = (int(np.frombuffer(op.data.tobytes(), np.uint8).sum()),)
        elif kind != "Parameter" and not before:
            weights[op.get_name()] = own
        elif kind != "Result":
            live[op.get_name()] = before[0] if kind in _ONLY_LAYOUT and before else hash((kind, own or before))
            found.append((op, live[op.get_name()]))
    return found


def _layers_by_signature(path: str) -> dict[int, set[str]]:
    layers: dict[int, set[str]] = defaultdict(set)
    with suppress(Exception):
        frontend = FrontEndManager().load_by_model(path)
        operations = [
            op for op, _ in _signatures(frontend.decode(frontend.load(path))) if op.get_type_name() != "Parameter"
        ]
        layer_of = {min(op.output(0).get_names()): _own_name(op) for op in operations if op.output(0).get_names()}
        # The operations inside a SavedModel's functions cannot be reached.
        reference = (
            None
            if any("PartitionedCall" in op.get_friendly_name() for op in operations)
            else ending_at(path, list(layer_of))
        )
        position = {tensor: number for number, tensor in enumerate(layer_of)}
        reader: dict[str, str | None] = {}
        for op, signature in reversed(_signatures(reference) if reference else []):
            # An Identity after an operation shares its tensor.
            own = [tensor for tensor in op.output(0).get_names() if tensor in layer_of]
            layer = layer_of[min(own, key=position.__getitem__)] if own else reader.get(op.get_name())
            for value in op.input_values():
                # A transpose that leads to an output is nearer than the next operation.
                if op.get_type_name() == "Transpose" or value.get_node().get_name() not in reader:
                    reader[value.get_node().get_name()] = layer
            if layer and op.get_type_name() not in _ONLY_LAYOUT:
                layers[signature].add(layer)
    return layers


def _all(message: memoryview, *numbers: int) -> list[memoryview]:
    found = [message]
    for wanted in numbers:
        found = [value for each in found for number, value in message_fields(each) if number == wanted]
    return found


def _texts(message: memoryview, *numbers: int) -> list[str]:
    return [bytes(value).decode(errors="replace") for value in _all(message, *numbers)]


def _add_nodes(flow: Flow, nodes: Sequence[memoryview], prefix: str, functions: Mapping[str, memoryview]) -> None:
    """The numbers are those of NodeDef and FunctionDef. A call's arguments and results become Identity nodes."""

    def producer(tensor: str, scope: str) -> str:
        node, *port = tensor.split(":")
        return f"{scope}{node}:{port[-1] if port else 0}"

    for node in nodes:
        name, (op,) = prefix + _texts(node, 1)[0], _texts(node, 2)
        reads = [producer(tensor, prefix) for tensor in _texts(node, 3) if not tensor.startswith("^")]
        if not op.endswith("PartitionedCall"):
            flow[name] = (op, reads)
            continue
        function = functions[_texts(node, 5, 2, 10, 1)[0]]
        flow.update({f"{name}/{own}": ("Identity", [read]) for own, read in zip(_texts(function, 1, 2, 1), reads)})
        _add_nodes(flow, _all(function, 3), f"{name}/", functions)
        results = dict(zip(_texts(function, 4, 1), _texts(function, 4, 2)))
        for index, result in enumerate(_texts(function, 1, 3, 1)):
            flow[f"{name}:{index}"] = ("Identity", [producer(results[result], f"{name}/")])


def _tensorflow_flow(path: Path) -> Flow:
    """The nodes that depend on an input. The numbers are those of SavedModel, MetaGraphDef and GraphDef."""
    graph, ends = memoryview((path / "saved_model.pb" if path.is_dir() else path).read_bytes()), None
    if path.is_dir():
        (meta_graph,) = _all(graph, 2)
        signatures = {_texts(entry, 1)[0]: _texts(entry, 2, 2, 2, 1) for entry in _all(meta_graph, 5)}
        signatures.pop("__saved_model_init_op", None)
        (graph,), (ends,) = (
            _all(meta_graph, 2),
            [signatures["serving_default"]] if len(signatures) > 1 else signatures.values(),
        )
    every: Flow = {}
    _add_nodes(every, _all(graph, 1), "", {_texts(function, 1, 1)[0]: function for function in _all(graph, 2, 1)})

    def node_of(tensor: str) -> str:
        return tensor if tensor in every else tensor.rpartition(":")[0]

    flow: Flow = {}
    seen, waiting = set(), [(node_of(name), False) for name in ends or every]
    while waiting:
        name, ready = waiting.pop()
        op, reads = every[name][0], list(map(node_of, every[name][1]))
        if ready and (op == "Placeholder" or any(read in flow for read in reads)):
            flow[name] = (op, [read for read in reads if read in flow])
        elif name not in seen:
            seen.add(name)
            waiting += [(name, True), *((read, False) for read in reads)]
    return flow


def _places(flow: Flow) -> dict[str, tuple[int, int]]:
    """For each landmark, a number for the pattern of landmarks before it, and one for that after it."""
    readers = defaultdict(list)
    for name, (_, reads) in flow.items():
        for read in reads:
            readers[read].append(name)
    sides = []
    for order, neighbours in ((list(flow), {name: flow[name][1] for name in flow}), (list(flow)[::-1], readers)):
        nearest: dict[str, frozenset[int]] = {}
        for name in order:
            found = frozenset(number for other in neighbours[name] for number in nearest[other])
            kind = _LANDMARKS.get(flow[name][0])
            nearest[name] = frozenset([hash((kind, found))]) if kind else found
        sides.append(nearest)
    return {name: (hash(sides[0][name]), hash(sides[1][name])) for name in flow if flow[name][0] in _LANDMARKS}


def _layers_by_place(nodes: Sequence[Json], known: Mapping[str, str], path: Path) -> dict[str, str]:
    """TensorFlow's names for nodes that only one of its operations can have become."""
    theirs = _tensorflow_flow(path)
    writer = {tensor: node["name"] for node in nodes for tensor in node["outputs"]}
    ours = {node["name"]: (node["op"], [writer[name] for name in node["inputs"] if name in writer]) for node in nodes}
    our_places, their_places = _places(ours), _places(theirs)
    # In a model that was cut, the same pattern is another place.
    if Counter(our_places.values()) != Counter(their_places.values()):
        return {}
    uses = Counter(their_places.values())
    landmark = {place: name for name, place in their_places.items() if uses[place] == 1}
    # The runtime `tensorflow` shortens names in the same way.
    short = {name: _CALL.sub("", name) for name in theirs}
    uses_of_short = Counter(short.values())
    full = {own if uses_of_short[own] == 1 else name: name for name, own in short.items()}

    # What each node's values were last computed by.
    origins: dict[str, frozenset[str]] = {}
    followers = defaultdict(list)
    for name, (op, reads) in theirs.items():
        before = frozenset(origin for read in reads for origin in origins[read])
        followers[op, before].append(name)
        origins[name] = origins[reads[0]] if op in _HANDS_ON else frozenset([name] if reads else [])
    found: dict[str, str] = {}
    computed: dict[str, frozenset[str]] = {}
    for name, (op, reads) in ours.items():
        before = frozenset(origin for read in reads for origin in computed[read])
        fitting = [each for kind in (op, *_MADE_FROM.get(op, "").split()) for each in followers[kind, before]]
        layer = full.get(known.get(name, "")) or (landmark.get(our_places[name]) if name in our_places else None)
        if layer is None and len(fitting) == 1 and op not in _HANDS_ON:
            (layer,) = fitting
        if layer:
            found[name], computed[name] = layer, origins[layer]
        elif op in _HANDS_ON or op in _FOLLOWERS:
            computed[name] = computed[reads[0]] if op in _HANDS_ON and reads else before
        else:
            computed[name] = frozenset([""])
    called = {name: own for own, name in full.items()}
    return {name: called[layer] for name, layer in found.items()}


def _hand_over_names(nodes: Sequence[Json]) -> None:
    """One part of each layer takes its name, by which it is paired with that layer in TensorFlow's own run."""
    taken = {node["name"] for node in nodes}
    for node in sorted(nodes, key=lambda node: (not _LEADERS.search(node["op"]), node["op"] in _ONLY_LAYOUT)):
        if node.get("part_of", node["name"]) not in taken:
            node["aliases"] = [*node.get("aliases", ()), node["name"]]
            node["name"] = node.pop("part_of")
            taken.add(node["name"])


def mark_parts(nodes: Sequence[Json], model: ov.Model, path: str) -> None:
    """Set `part_of` on the nodes that do not have their framework's name."""
    ops = {op.get_friendly_name(): (_own_name(op), signature) for op, signature in _signatures(model)}
    layers = _layers_by_signature(path) if any(name is None for name, _ in ops.values()) else {}
    known = {name: own for name, (own, _) in ops.items() if own}
    for node in nodes:
        own, signature = ops.get(node["name"], (node["name"], 0))
        if own or (node["op"] not in _ONLY_LAYOUT and len(layers.get(signature, ())) == 1):
            known[node["name"]] = own or min(layers[signature])
    is_tensorflow = os.path.isdir(path) or path.lower().endswith((".pb", ".pbtxt"))
    if is_tensorflow:
        # A file that cannot be read in this way leaves its layers with OpenVINO's names.
        with suppress(LookupError, ValueError):
            known = {**_layers_by_place(nodes, known, Path(path)), **known}
    layer_of: dict[str, str] = {}
    unresolved = set()
    for node in nodes:
        layer = known.get(node["name"])
        before = [layer_of[name] for name in node["inputs"] if name in layer_of]
        if layer is None and _LEADERS.search(node["op"]):
            layer = node["name"]
        elif layer is None and before and node["op"] in _FOLLOWERS:
            layer = before[-1]
        if layer is None:
            unresolved.add(node["name"])
        else:
            layer_of.update(dict.fromkeys(node["outputs"], layer))
            node.update({"part_of": layer} if layer != node["name"] else {})

    reader: dict[str, str] = {}
    for node in reversed(nodes):
        after = [reader[name] for name in node["outputs"] if name in reader]
        if after and node["name"] in unresolved:
            node["part_of"] = after[0]
        reader.update(dict.fromkeys(node["inputs"], node.get("part_of", node["name"])))
    if is_tensorflow:
        _hand_over_names(nodes)
