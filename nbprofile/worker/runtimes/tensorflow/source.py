"""Reads a frozen graph or a SavedModel as one flat graph."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import device_properties_pb2
from tensorflow.python.grappler import cluster, tf_optimizer
from tensorflow.python.saved_model import constants, loader_impl

from ...protocol import Failure, suggest
from ...shared.json_types import Json
from ...shared.messages import Variant
from .. import TENSORFLOW_CALL, attempt
from .edges import ancestors, node_of, tensor_of
from .settings import SIGNATURE

_NO_RESULTS = {"Const", "NoOp", "Placeholder", "PlaceholderWithDefault", "Assert", "Save", "SaveV2", "PrintV2"}


class Source(NamedTuple):
    graph_def: Any
    # Tensors, by the names that the user knows them by.
    inputs: dict[str, str]
    outputs: dict[str, str]
    # A SavedModel's loader, and the part of it that holds `graph_def`.
    loader: Any = None
    meta_graph: Any = None

    def run_on_loading(self) -> list[str]:
        """The nodes that restore a SavedModel's variables and fill its tables."""
        if not self.loader:
            return []
        collections = self.meta_graph.collection_def
        initial = self.meta_graph.signature_def.get(constants.INIT_OP_SIGNATURE_KEY)
        names = [self.meta_graph.saver_def.restore_op_name]
        names += (each.name for each in initial.outputs.values()) if initial else ()
        for key in (constants.MAIN_OP_KEY, constants.LEGACY_INIT_OP_KEY):
            names += collections[key].node_list.value if key in collections else ()
        return list(filter(None, names))

    def load(self, session: Any) -> None:
        if self.loader:
            self.loader.load(session, self.meta_graph.meta_info_def.tags)
        else:
            with session.graph.as_default():
                tf.import_graph_def(self.graph_def, name="")


def output_name(tensor: str, nodes: Json) -> str:
    """The first of a tensor's names, as in OpenVINO, so that the two runtimes' outputs pair up."""
    names = [tensor]
    while nodes[node_of(names[-1])].op == "Identity":
        names.append(tensor_of(nodes[node_of(names[-1])].input[0]))
    return min(names)


def _frozen(path: Path) -> Source:
    graph_def = tf.compat.v1.GraphDef()
    if path.suffix.lower() == ".pbtxt":
        text_format.Parse(path.read_text(encoding="utf-8"), graph_def)
    else:
        graph_def.ParseFromString(path.read_bytes())
    nodes = {node.name: node for node in graph_def.node}
    read = {node_of(name) for node in graph_def.node for name in node.input}
    if not nodes or not read.issubset(nodes):
        raise ValueError("it holds no complete graph")
    inputs = [f"{name}:0" for name, node in nodes.items() if node.op == "Placeholder"]
    ends = [f"{name}:0" for name, node in nodes.items() if name not in read and node.op not in _NO_RESULTS]
    return Source(graph_def, {name: name for name in inputs}, {name: name for name in ends})


def _inlined(graph_def: Any, outputs: list[str]) -> Any:
    """What computes `outputs`, with each call replaced by its body, as a session would do before it runs."""
    meta_graph = tf.compat.v1.MetaGraphDef()
    nodes = {node.name: node for node in graph_def.node}
    needed = ancestors(nodes, map(node_of, outputs))
    meta_graph.graph_def.node.extend(node for name, node in nodes.items() if name in needed)
    meta_graph.graph_def.library.CopyFrom(graph_def.library)
    meta_graph.graph_def.versions.CopyFrom(graph_def.versions)
    meta_graph.collection_def["train_op"].node_list.value.extend(map(node_of, outputs))
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("function")
    config.graph_options.rewrite_options.min_graph_nodes = -1
    # For this executor, loops and branches stay single nodes.
    config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
    # The default cluster starts a session, and the first session fixes the size of the process's thread pool.
    device = device_properties_pb2.NamedDevice(name="/job:localhost/replica:0/task:0/device:CPU:0")
    device.properties.type = "CPU"
    return tf_optimizer.OptimizeGraph(config, meta_graph, cluster=cluster.Cluster(devices=[device]))


def _flatten(graph_def: Any, outputs: list[str]) -> None:
    """Bring the layers out of their functions, under their own names wherever those are unique."""
    flat = _inlined(graph_def, outputs)
    old = {node.name: node for node in graph_def.node}
    short = {node.name: TENSORFLOW_CALL.sub("", node.name) for node in flat.node if node.name not in old}
    uses = Counter([*short.values(), *old])
    names = {name: new for name, new in short.items() if uses[new] == 1 and not name.startswith("Func/")}

    def renamed(text: str) -> str:
        name = node_of(text)
        return text.replace(name, names.get(name, name), 1)

    for node in flat.node:
        # The others may be read by what restores the variables.
        if node.name not in old or (old[node.name].op != node.op and node.op != "Placeholder"):
            target = old[node.name] if node.name in old else graph_def.node.add()
            target.CopyFrom(node)
            target.name, target.input[:] = renamed(node.name), [renamed(name) for name in node.input]
    functions = {function.signature.name for function in graph_def.library.function}
    graph_def.library.function.extend(each for each in flat.library.function if each.signature.name not in functions)


def _saved(path: str, wanted: str | None) -> Source:
    loader = loader_impl.SavedModelLoader(path)
    graphs = loader.saved_model.meta_graphs
    meta_graph = next((each for each in graphs if list(each.meta_info_def.tags) == ["serve"]), graphs[0])
    offered = sorted(name for name in meta_graph.signature_def if not name.startswith("__"))
    if not offered:
        raise Failure("The SavedModel has no signature to call. Save it again with `signatures`, or `model.export`.")
    wanted = wanted or (offered[0] if len(offered) == 1 else "serving_default")
    if wanted not in offered:
        raise Failure(
            f'The SavedModel has no signature "{wanted}". It has: {", ".join(offered)}. '
            f'Pass one, as in config={{"{SIGNATURE}": "{offered[0]}"}}.'
        )
    signature = meta_graph.signature_def[wanted]
    inputs, outputs = ({key: side[key].name for key in sorted(side)} for side in (signature.inputs, signature.outputs))
    if not all([*inputs.values(), *outputs.values()]):
        raise Failure(f'The signature "{wanted}" has sparse or ragged tensors. Export one with dense tensors.')
    if meta_graph.graph_def.library.function:
        _flatten(meta_graph.graph_def, list(outputs.values()))
    return Source(meta_graph.graph_def, inputs, outputs, loader, meta_graph)


def read(variant: Variant) -> Source:
    for library in variant.get("extensions", []):
        with attempt(f"load the extension {Path(library).name}", "Build it against this version of TensorFlow"):
            tf.load_op_library(library)
    path, signature = Path(variant["model"]), variant.get("config", {}).get(SIGNATURE)
    if signature and not path.is_dir():
        raise Failure(f"Only a SavedModel has signatures. Leave {SIGNATURE} out of `config`, and pass `cut_at`.")
    with attempt(f"read {variant['label']}", "If the file is damaged, export or download it again"):
        source = _saved(str(path), signature) if path.is_dir() else _frozen(path)
    for node in source.graph_def.node:
        # `device` decides where it runs, and the shapes are ours.
        node.device = ""
        for key in ("_class", "_output_shapes"):
            if key in node.attr:
                del node.attr[key]
    return source


def tensor_named(name: str, source: Source, option: str) -> str:
    """The tensor that an option means by the name of a layer, of a tensor or in a signature."""
    known = {**source.inputs, **source.outputs}
    layers = {node.name: node.op for node in source.graph_def.node}
    if name in known or (node_of(name) in layers and not name.startswith("^")):
        return known.get(name) or tensor_of(name)
    hint = suggest(name, [*known, *(layer for layer, op in layers.items() if op != "Const")])
    raise Failure(f'`{option}` names "{name}", which is no layer of the model. {hint}')
