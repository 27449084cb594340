"""Kernels from ONNX Runtime's profile, with the edges of its optimised model."""

from __future__ import annotations

import json
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...protocol import Failure
from ...shared.json_types import Json
from ...shared.kernels import new_kernel
from ...shared.measurements import RuntimeKernel
from ...shared.onnxruntime_profile import Call, Node, Reader, Totals
from ...shared.trace_text import mended
from .. import fields_at, message_fields

_ITEM_BYTES = {"double": 8, "int64": 8, "float": 4, "int32": 4, "float16": 2, "bfloat16": 2}
_ITEM_BYTES.update(int8=1, uint8=1, bool=1)
# ONNX Runtime rewrites a SequenceMap as a Loop, and puts this before the names in its body.
_INLINED = re.compile(r"^(?:_inlfunc_SequenceMap(?:_token_\d+)?_)+")


class _SavedNode(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    body: Edges


# The nodes of a graph by name and operation. Those without a name stand in the order in which they run.
Edges = dict[tuple[str, str], list[_SavedNode]]


def _edges(graphs: Sequence[memoryview]) -> Edges:
    """The nodes of some graphs. The numbers are those of GraphProto.node, NodeProto and AttributeProto.g."""
    edges: Edges = {}
    for node in (node for graph in graphs for node in fields_at(graph, 1)):
        fields = list(message_fields(node))
        inputs, outputs, names, ops = (
            [bytes(value).decode(errors="replace") for number, value in fields if number == wanted]
            for wanted in (1, 2, 3, 4)
        )
        bodies = [graph for number, attribute in fields if number == 5 for graph in fields_at(attribute, 6)]
        edges.setdefault(("".join(names), "".join(ops)), []).append(_SavedNode(inputs, outputs, _edges(bodies)))
    return edges


def read_edges(model: bytes) -> Edges:
    return _edges(fields_at(memoryview(model), 7))


def read_calls(path: str) -> tuple[Reader, list[Call]]:
    """The calls in a profile, whose file is then removed."""
    file, reader = Path(path), Reader()
    text = file.read_text(encoding="utf-8", errors="replace")
    file.unlink()
    try:
        return reader, list(reader.calls(json.loads(mended(text), strict=False)))
    except ValueError:
        raise Failure(
            f"ONNX Runtime's profile is unreadable. Check that the disk of {file.parent} is not full."
        ) from None


def _saved_nodes(nodes: Sequence[Node], edges: Edges) -> dict[Node, _SavedNode]:
    """The optimised model's node for each one of the profile. It takes them out of `edges`."""
    found: dict[Node, _SavedNode] = {}

    def find(node: Node) -> _SavedNode:
        if node not in found:
            graph = find(node.outer).body if node.outer else edges
            fitting = graph.get((node.name, node.op)) or graph.get(("", node.op))
            found[node] = fitting.pop(0) if fitting else _SavedNode([], [], {})
        return found[node]

    return {node: find(node) for node in nodes}


def read_kernels(totals: Totals, edges: Edges, uses_tf32: bool | None) -> tuple[list[RuntimeKernel], Json]:
    """The kernels, and the tensors that they wrote."""
    kernels: list[RuntimeKernel] = []
    tensors: Json = {}
    writer: dict[str, int] = {}
    for node, (inputs, outputs, _) in _saved_nodes(list(totals.nodes()), edges).items():
        written, shapes = list(filter(None, outputs)), node.details.get("output_type_shape", ())
        # The profile leaves out the outputs that are no tensors, and does not say which.
        if len(written) == len(shapes) and (node.has_one_shape or not node.outer):
            for tensor, described in zip(written, shapes):
                ((kind, dims),) = described.items()
                tensors[tensor] = [_ITEM_BYTES.get(kind), dims]
        kernels.append(
            {
                **totals.kernel(node, uses_tf32),
                "time_ms": node.steady_us() / 1e3 / totals.calls,
                "events": (node.executions + node.iterations) / totals.calls,
                "origins": [_INLINED.sub("", node.name)],
                "writes": outputs,
                "reads": sorted({writer[tensor] for tensor in inputs if tensor in writer}),
            }
        )
        writer.update(dict.fromkeys(written, len(kernels) - 1))
    return kernels, tensors


def with_transfers(
    kernels: Sequence[RuntimeKernel], calls: Sequence[Call], device: str, inputs: Sequence[str], outputs: Sequence[str]
) -> list[RuntimeKernel]:
    """The kernels between a row for the copies to the GPU and one for those back.

    The profile has no event for them. It is the time around a call's nodes, if the host waits for every kernel.
    """
    before_us, after_us = map(statistics.median, zip(*(call.margins_us() for call in calls)))
    sent = new_kernel(", ".join(inputs) or "CopyToDevice", "CopyToDevice", device, list(inputs), before_us / 1e3, True)
    back = new_kernel(", ".join(outputs) or "CopyToHost", "CopyToHost", device, list(outputs), after_us / 1e3, True)
    shifted: list[RuntimeKernel] = [{**kernel, "reads": [at + 1 for at in kernel["reads"]]} for kernel in kernels]
    back["reads"] = [at for at, kernel in enumerate(shifted, 1) if set(outputs).intersection(kernel["writes"])]
    return [sent, *shifted, back]
