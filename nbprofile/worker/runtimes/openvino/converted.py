"""Gives a framework's names back to the layers that OpenVINO made of its model.

OpenVINO turns one operation into several, of which only the last has its name, and when it removes the transposes
around convolutions that name goes too. A second conversion, in which every operation is an output, keeps all names.
Its layers are matched to the real ones by their weights. Where that cannot be done, as inside a SavedModel's functions,
tensorflow_names.py matches them by their place.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import openvino as ov
from openvino.frontend import FrontEndManager

from ...shared.measurements import Node
from .tensorflow_names import FOLLOWERS, ONLY_LAYOUT, layers_by_place

_GENERATED = re.compile(r"[A-Z][A-Za-z0-9]*_\d+")
# Where no name is found, these stand for themselves.
_LEADERS = re.compile(r"Convolution|MatMul|Pool")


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
            live[op.get_name()] = before[0] if kind in ONLY_LAYOUT and before else hash((kind, own or before))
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
            if layer and op.get_type_name() not in ONLY_LAYOUT:
                layers[signature].add(layer)
    return layers


def _hand_over_names(nodes: Sequence[Node]) -> None:
    """One part of each layer takes its name, by which it is paired with that layer in TensorFlow's own run."""
    taken = {node["name"] for node in nodes}
    for node in sorted(nodes, key=lambda node: (not _LEADERS.search(node["op"]), node["op"] in ONLY_LAYOUT)):
        if node.get("part_of", node["name"]) not in taken:
            node["aliases"] = [*node.get("aliases", ()), node["name"]]
            node["name"] = node.pop("part_of")
            taken.add(node["name"])


def mark_parts(nodes: Sequence[Node], model: ov.Model, path: str) -> None:
    """Set `part_of` on the nodes that do not have their framework's name."""
    ops = {op.get_friendly_name(): (_own_name(op), signature) for op, signature in _signatures(model)}
    layers = _layers_by_signature(path) if any(name is None for name, _ in ops.values()) else {}
    known = {name: own for name, (own, _) in ops.items() if own}
    for node in nodes:
        own, signature = ops.get(node["name"], (node["name"], 0))
        if own or (node["op"] not in ONLY_LAYOUT and len(layers.get(signature, ())) == 1):
            known[node["name"]] = own or min(layers[signature])
    is_tensorflow = os.path.isdir(path) or path.lower().endswith((".pb", ".pbtxt"))
    if is_tensorflow:
        # A file that cannot be read in this way leaves its layers with OpenVINO's names.
        with suppress(LookupError, ValueError):
            known = {**layers_by_place(nodes, known, Path(path)), **known}
    layer_of: dict[str, str] = {}
    unresolved = set()
    for node in nodes:
        layer = known.get(node["name"])
        before = [layer_of[name] for name in node["inputs"] if name in layer_of]
        if layer is None and _LEADERS.search(node["op"]):
            layer = node["name"]
        elif layer is None and before and node["op"] in FOLLOWERS:
            layer = before[-1]
        if layer is None:
            unresolved.add(node["name"])
        else:
            layer_of.update(dict.fromkeys(node["outputs"], layer))
            if layer != node["name"]:
                node["part_of"] = layer

    reader: dict[str, str] = {}
    for node in reversed(nodes):
        after = [reader[name] for name in node["outputs"] if name in reader]
        if after and node["name"] in unresolved:
            node["part_of"] = after[0]
        reader.update(dict.fromkeys(node["inputs"], node.get("part_of", node["name"])))
    if is_tensorflow:
        _hand_over_names(nodes)
