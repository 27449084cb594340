"""Per-kernel times from ONNX Runtime's profile, and edges from its optimised model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...protocol import Failure, Json
from .. import message_fields
from .settings import device_of

_SUFFIX = "_kernel_time"
_HAVE_BODIES = {"If", "Loop", "Scan", "BeamSearch", "GreedySearch"}
_INSERTED = {"ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost"}
_TYPES = {"float": ("fp32", 4), "float16": ("fp16", 2), "bfloat16": ("bf16", 2), "double": ("fp64", 8)}
_TYPES.update(int8=("int8", 1), uint8=("int8", 1), int32=("int32", 4), int64=("int64", 8), bool=("bool", 1))
_QUANTIZED = ("Conv", "MatMul", "Gemm", "Attention", "LSTM")

Edges = dict[str, tuple[list[str], list[str]]]


def read_edges(model: bytes) -> Edges:
    """Each node's inputs and outputs. The numbers are those of ModelProto.graph, GraphProto.node and NodeProto."""
    edges = {}
    for graph in (value for number, value in message_fields(memoryview(model)) if number == 7):
        for node in (value for number, value in message_fields(graph) if number == 1):
            texts = [
                (number, bytes(value).decode(errors="replace")) for number, value in message_fields(node) if number <= 3
            ]
            inputs, outputs, names = ([text for number, text in texts if number == wanted] for wanted in (1, 2, 3))
            edges["".join(names)] = (inputs, outputs)
    return edges


def _calls(events: Sequence[Json]) -> Iterator[list[Json]]:
    """The top-level kernel events of each call. An event is written when it ends."""
    current: list[Json] = []
    for event in events:
        if event["name"] == "model_run":
            yield current
            current = []
        elif event.get("cat") == "Node" and event["name"].endswith(_SUFFIX):
            if event["args"]["op_name"] in _HAVE_BODIES:
                # Its time includes that of its body, whose kernels are listed too.
                while current and current[-1]["ts"] >= event["ts"] and current[-1]["tid"] == event["tid"]:
                    current.pop()
            current.append(event)


def _precision(details: Json) -> str | None:
    types = [name for tensor in details.get("input_type_shape", ()) for name in tensor]
    op = details["op_name"]
    if any(kind in op for kind in _QUANTIZED) and (op.startswith(("Q", "DynamicQuantize")) or "Integer" in op):
        return "int8"
    return _TYPES.get(types[0], (types[0],))[0] if types else None


def read_kernels(events: Sequence[Json], numbers: Sequence[int], edges: Edges) -> tuple[list[Json], Json]:
    """The kernels, with their mean time over the calls of these numbers, and the tensors that they wrote."""
    calls = list(_calls(events))
    # Past a million events the profile drops the rest.
    kept = [calls[number] for number in numbers if number < len(calls)]
    if not kept:
        raise Failure("ONNX Runtime's profile overflowed before the layers were timed. Profile a part, with `cut_at`.")
    found: dict[str, Json] = {}
    tensors: Json = {}
    writer: dict[str, int] = {}
    for event in (event for call in kept for event in call):
        name, details = event["name"][: -len(_SUFFIX)], event["args"]
        if name not in found:
            inputs, outputs = edges.get(name, ([], []))
            for tensor, described in zip(outputs, details.get("output_type_shape", ())):
                ((kind, dims),) = described.items()
                tensors[tensor] = [_TYPES.get(kind, (kind, None))[1], dims]
            reads = sorted({writer[tensor] for tensor in inputs if tensor in writer})
            writer.update(dict.fromkeys(outputs, len(found)))
            found[name] = {
                "name": name,
                "op": details["op_name"],
                "kernel": f"{details['op_name']} ({details['provider']})",
                "device": device_of(details["provider"]),
                "precision": _precision(details),
                "time_ms": 0.0,
                "host_ms": None,
                "origins": [name],
                "writes": outputs,
                "inserted": details["op_name"] in _INSERTED or name.startswith("InsertedPrecisionFreeCast"),
                "reads": reads,
            }
        found[name]["time_ms"] += event["dur"] / 1e3 / len(kept)
    return list(found.values()), tensors
