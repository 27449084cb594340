"""Reads TensorFlow's graph from its file, without TensorFlow, and finds OpenVINO's nodes in it by their place."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...shared.measurements import Node
from .. import TENSORFLOW_CALL, fields_at

ONLY_LAYOUT = {"Transpose", "Reshape", "Squeeze", "Unsqueeze", "Convert"}
# Where no name is found, these belong to the layer before them.
FOLLOWERS = {"Relu", "Clamp", "Sigmoid", "Tanh", "Swish", "HSwish", "Elu", "Add", "Subtract", "Multiply", "Divide"}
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
_HANDS_ON = {*ONLY_LAYOUT, "Identity", "IdentityN", "ExpandDims", "Cast", "StopGradient"}

# Each node's operation and producers, producers first.
Flow = dict[str, tuple[str, list[str]]]


def _texts(message: memoryview, *numbers: int) -> list[str]:
    return [bytes(value).decode(errors="replace") for value in fields_at(message, *numbers)]


def _add_nodes(flow: Flow, nodes: Sequence[memoryview], prefix: str, functions: Mapping[str, memoryview]) -> None:
    """Add nodes; a call's arguments and results become Identity. The numbers are NodeDef's and FunctionDef's."""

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
        _add_nodes(flow, fields_at(function, 3), f"{name}/", functions)
        results = dict(zip(_texts(function, 4, 1), _texts(function, 4, 2)))
        for index, result in enumerate(_texts(function, 1, 3, 1)):
            flow[f"{name}:{index}"] = ("Identity", [producer(results[result], f"{name}/")])


def _tensorflow_flow(path: Path) -> Flow:
    """The nodes that depend on an input. The numbers are those of SavedModel, MetaGraphDef and GraphDef."""
    graph, ends = memoryview((path / "saved_model.pb" if path.is_dir() else path).read_bytes()), None
    if path.is_dir():
        (meta_graph,) = fields_at(graph, 2)
        signatures = {_texts(entry, 1)[0]: _texts(entry, 2, 2, 2, 1) for entry in fields_at(meta_graph, 5)}
        signatures.pop("__saved_model_init_op", None)
        (graph,) = fields_at(meta_graph, 2)
        (ends,) = [signatures["serving_default"]] if len(signatures) > 1 else signatures.values()
    every: Flow = {}
    _add_nodes(
        every, fields_at(graph, 1), "", {_texts(function, 1, 1)[0]: function for function in fields_at(graph, 2, 1)}
    )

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


def layers_by_place(nodes: Sequence[Node], known: Mapping[str, str], path: Path) -> dict[str, str]:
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
    short = {name: TENSORFLOW_CALL.sub("", name) for name in theirs}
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
        elif op in _HANDS_ON or op in FOLLOWERS:
            computed[name] = computed[reads[0]] if op in _HANDS_ON and reads else before
        else:
            computed[name] = frozenset([""])
    called = {name: own for own, name in full.items()}
    return {name: called[layer] for name, layer in found.items()}
