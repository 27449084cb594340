"""The part of a graph that runs: from its inputs, or the tensors in `shapes`, to its outputs, or those in `cut_at`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from ...inputs.shapes import Port
from ...protocol import Failure
from ...shared.measurements import RuntimeGraph
from ...shared.messages import Variant
from . import layers
from .edges import ancestors, descendants, node_of, tensor_of
from .effects import acting_operation
from .source import Source, output_name, tensor_named

_STATE = {"Variable", "VariableV2", "VarHandleOp"}


class Part:
    """Making one changes the source's graph."""

    def __init__(self, source: Source, variant: Variant) -> None:
        self._source = source
        self._nodes = nodes = {node.name: node for node in source.graph_def.node}
        ends = source.outputs
        if cut_at := variant.get("cut_at"):
            ends = {name: tensor_named(name, source, "cut_at") for name in cut_at}
        # Tensors, by the names that they go by in a run.
        self.outputs: dict[str, str] = {}
        for key, tensor in ends.items():
            if source.loader and key in source.outputs:
                self.outputs[key] = tensor
            else:
                whole = node_of(key) == key or not cut_at
                for each in self._all_outputs(node_of(tensor)) if whole else [tensor]:
                    name = output_name(each, nodes)
                    self.outputs[each if name in self.outputs else name] = each

        inputs = dict(source.inputs)
        named = shapes if isinstance(shapes := variant.get("shapes"), dict) else {}
        inner = {tensor_named(name, source, "shapes") for name in named}.difference(inputs.values())
        for tensor in sorted(inner):
            inputs[tensor] = self._feed(tensor)
        self._ends = [node_of(tensor) for tensor in self.outputs.values()]
        if inner:
            self._drop_order_after_unused_inputs()
        self._needed = ancestors(nodes, self._ends)
        self.inputs = {name: tensor for name, tensor in inputs.items() if node_of(tensor) in self._needed}
        if not self.inputs or set(self.outputs.values()) <= set(self.inputs.values()):
            raise Failure(
                f"No layer of {variant['label']} lies between an input and an output. "
                "Name the tensor to feed in `shapes`, and a later one in `cut_at`."
            )
        if op := acting_operation(source.graph_def, [*self._ends, *source.run_on_loading()]):
            raise Failure(
                f"{variant['label']} holds the operation {op}, which writes files, calls Python or opens a connection. "
                "A model file is never allowed to. Export it without that operation."
            )
        if not source.loader and any(nodes[name].op in _STATE for name in self._needed):
            raise Failure(f"{variant['label']} has variables, but not their values. Freeze it, or pass a SavedModel.")

    @cached_property
    def _imported(self) -> Any:
        """The graph as it was read. Importing takes long, and only it tells an inner tensor's type."""
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(self._source.graph_def, name="")
        return graph

    def _all_outputs(self, name: str) -> list[str]:
        definition = op_def_registry.get(self._nodes[name].op)
        results = definition.output_arg if definition else []
        if len(results) == 1 and not (results[0].number_attr or results[0].type_list_attr):
            return [f"{name}:0"]
        outputs = self._imported.get_operation_by_name(name).outputs
        # The others are for training, and hold nothing otherwise.
        return [tensor.name for tensor in (outputs[:1] if "FusedBatchNorm" in self._nodes[name].op else outputs)]

    def _feed(self, tensor: str) -> str:
        """Put a placeholder in a tensor's place, and return it."""
        original = self._imported.get_tensor_by_name(tensor)
        if len(original.op.outputs) == 1:
            node = self._nodes[original.op.name]
            node.Clear()
            node.name = original.op.name
        else:
            node = self._source.graph_def.node.add(name=f"{original.op.name}/fed_{original.value_index}")
            self._nodes[node.name] = node
            for reader in self._nodes.values():
                reader.input[:] = [node.name if tensor_of(name) == tensor else name for name in reader.input]
        node.op = "Placeholder"
        node.attr["dtype"].type = original.dtype.base_dtype.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(original.shape.as_proto())
        return f"{node.name}:0"

    def _drop_order_after_unused_inputs(self) -> None:
        """An inlined function waits for all of its arguments, also for those that nothing reads any more."""
        used = ancestors(self._nodes, self._ends, data_only=True)
        unused = [name for name in map(node_of, self._source.inputs.values()) if name not in used]
        skipped = {f"^{name}" for name in descendants(self._nodes, unused)}
        for node in self._nodes.values():
            if skipped.intersection(node.input):
                node.input[:] = [name for name in node.input if name not in skipped]

    def ports(self) -> list[Port]:
        found = []
        for name, tensor in self.inputs.items():
            attributes = self._nodes[node_of(tensor)].attr
            shape = tf.TensorShape(attributes["shape"].shape if "shape" in attributes else None)
            # Before version 22, an empty shape meant an unknown one.
            unknown = shape.rank is None or (shape.rank == 0 and self._source.graph_def.versions.producer <= 21)
            dims = None if unknown else ["" if size is None else size for size in shape.as_list()]
            dtype = np.dtype(tf.as_dtype(attributes["dtype"].type).as_numpy_dtype)
            found.append(Port(name, dims, dtype, (name.removesuffix(":0"), tensor, node_of(tensor))))
        return found

    def fix_shapes(self, shapes: Mapping[str, list[int]]) -> None:
        for name, tensor in self.inputs.items():
            self._nodes[node_of(tensor)].attr["shape"].shape.CopyFrom(tf.TensorShape(shapes[name]).as_proto())

    def constant(self) -> set[str]:
        """The nodes that depend on no input."""
        return set(self._nodes) - descendants(self._nodes, map(node_of, self.inputs.values()))

    def has_xla(self) -> bool:
        attributes = (self._nodes[name].attr for name in self._needed)
        return any("_XlaMustCompile" in each and each["_XlaMustCompile"].b for each in attributes)

    def describe(self, graph: Any = None) -> RuntimeGraph:
        """The layers that depend on an input, and their tensors in `graph`, or else in the graph as it was read."""
        without = self.constant().union(map(node_of, self.inputs.values()))
        live = [name for name in self._needed if name not in without]
        return layers.describe(graph or self._imported, self._nodes, live, self.inputs)
