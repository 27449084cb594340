"""Reads ONNX Runtime's profile: an event per node and call, each written when it ends."""

from __future__ import annotations

import math
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .json_types import Json
from .kernels import new_kernel
from .measurements import RuntimeKernel, Span, longest_spans

PROVIDER_SUFFIX = "ExecutionProvider"
_NODE_SUFFIX = "_kernel_time"
# The event around the nodes of a graph: the model's once per call, and a body's once per iteration.
_GRAPH = "SequentialExecutor::Execute"
_SHAPES = ("input_type_shape", "output_type_shape")
_COPIES = {"MemcpyFromHost": "CopyToDevice", "MemcpyToHost": "CopyToHost"}
_INSERTED = {"ReorderInput", "ReorderOutput", *_COPIES}
_PRECISIONS = {"float": "fp32", "float16": "fp16", "bfloat16": "bf16", "double": "fp64", "uint8": "int8"}
_PRODUCTS = re.compile("Conv|MatMul|Gemm|Einsum|Attention|LSTM|GRU|RNN")


def device_of(provider: str) -> str:
    name = provider.removesuffix(PROVIDER_SUFFIX).upper()
    return name.lower() if name == "CUDA" else name


class _Nested(NamedTuple):
    """An event, and those that it holds."""

    event: Json
    inner: Sequence[_Nested]


def _nodes_among(spans: Iterable[_Nested]) -> Iterator[_Nested]:
    for span in spans:
        if span.event["name"] == _GRAPH:
            yield from _nodes_among(span.inner)
        else:
            yield span


def _node_events(spans: Iterable[_Nested]) -> Iterator[Json]:
    """The event of each node, followed by those of its body."""
    for event, inner in _nodes_among(spans):
        yield event
        yield from _node_events(inner)


class Call(NamedTuple):
    start_us: float
    duration_us: float
    spans: Sequence[_Nested]

    def margins_us(self) -> tuple[float, float]:
        """The time before and after its nodes, in which inputs go to their device and outputs come back."""
        start_us = min((span.event["ts"] for span in self.spans), default=self.start_us)
        end_us = max((span.event["ts"] + span.event["dur"] for span in self.spans), default=start_us)
        return max(0.0, start_us - self.start_us), max(0.0, self.start_us + self.duration_us - end_us)


class _Launch(NamedTuple):
    """A GPU's own kernel, which only some builds record."""

    node: str
    name: str
    stream: str
    start_us: float
    duration_us: float


class Reader:
    """Sorts events into calls. They may come in several batches."""

    def __init__(self) -> None:
        # The events of calls that have not ended yet.
        self.waiting: list[_Nested] = []
        self._launches: list[_Launch] = []

    def calls(self, events: Iterable[Json]) -> Iterator[Call]:
        for event in events:
            name, details = event["name"], event.get("args") or {}
            if name == "model_run":
                yield Call(event["ts"], event["dur"], self._take_call(event))
            elif name == _GRAPH or (event.get("cat") == "Node" and details and name.endswith(_NODE_SUFFIX)):
                inner = self._take_inner(event)
                self.waiting.append(_Nested(event, inner))
            elif event.get("cat") == "Kernel" and details.get("parent_name"):
                node, stream = details["parent_name"].removesuffix(_NODE_SUFFIX), str(details.get("stream", 0))
                self._launches.append(_Launch(sys.intern(node), sys.intern(name), stream, event["ts"], event["dur"]))

    def _take_inner(self, outer: Json) -> Sequence[_Nested]:
        """What began on the same thread within `outer`. That is how a node with a body shows, whatever its kind."""
        waiting, first = self.waiting, len(self.waiting)
        while first and waiting[first - 1].event["ts"] + waiting[first - 1].event["dur"] > outer["ts"]:
            first -= 1
        inner: list[_Nested] = []
        recent = waiting[first:]
        del waiting[first:]
        for span in recent:
            is_inner = span.event.get("tid") == outer.get("tid") and span.event["ts"] >= outer["ts"]
            (inner if is_inner else waiting).append(span)
        return inner

    def _take_call(self, call: Json) -> list[_Nested]:
        """The events of a call. Several threads may call one session at once, and a call may use several threads."""
        spans, thread = self.waiting, call.get("tid")
        rivals = set()
        if others := [span.event for span in spans if span.event.get("tid") != thread]:
            own = [span for span in spans if span.event.get("tid") == thread]
            names = {span.event["name"] for span in (*own, *_nodes_among(own))}
            rivals = {event.get("tid") for event in others if event["name"] in names or event["ts"] < call["ts"]}
        self.waiting = [span for span in spans if span.event.get("tid") in rivals]
        return [span for span in spans if span.event.get("tid") not in rivals]

    def device_times_us(self, since_us: float) -> dict[str, float]:
        """By node, the time of the GPU kernels that it launched from then on."""
        totals: dict[str, float] = defaultdict(float)
        for launch in self._launches:
            totals[launch.node] += launch.duration_us if launch.start_us >= since_us else 0
        return dict(totals)

    def timeline(self, call: Call, gpu: str | None = None) -> list[Span]:
        """A call's nodes on the host's threads and their kernels on the GPU's streams, in the order of starting."""

        def span(name: str, node: str, track: str, start_us: float, duration_us: float) -> Span:
            start_ms = max(0, start_us - call.start_us) / 1e3
            return Span(name=name, kernel=node, track=track, start_ms=start_ms, duration_ms=duration_us / 1e3)

        threads: dict[Any, int] = {}
        spans = []
        for event in _node_events(call.spans):
            name, thread = event["name"].removesuffix(_NODE_SUFFIX), threads.setdefault(event.get("tid"), len(threads))
            spans.append(span(name, name, f"CPU thread {thread}" if thread else "CPU", event["ts"], event["dur"]))
        for node, name, stream, start_us, duration_us in self._launches:
            if 0 <= start_us - call.start_us < call.duration_us:
                spans.append(span(name, node, f"{gpu or 'cuda'} stream {stream}", start_us, duration_us))
        return longest_spans(spans)


@dataclass(eq=False)
class Node:
    """A node's executions, added up."""

    name: str
    # The `args` of its first event.
    details: Json
    outer: Node | None
    body: dict[tuple[str, Any], Node] = field(default_factory=dict)
    # For each call in which it ran: how often it did, and its time without that of its body.
    counts: list[int] = field(default_factory=list)
    times_us: list[float] = field(default_factory=list)
    last_call: int = 0
    # How often it ran a body.
    iterations: int = 0
    has_one_shape: bool = True

    @property
    def executions(self) -> int:
        return sum(self.counts)

    def steady_us(self) -> float:
        """Its total time without stalls, which would each make one small node large.

        The middle half of the calls stands for all. Where shapes vary, a slow call may be a large one, and all count.
        """
        if not self.has_one_shape:
            return sum(self.times_us)
        each_us = sorted(time_us / count for time_us, count in zip(self.times_us, self.counts))
        quarter = (len(each_us) + 1) // 4
        return statistics.fmean(each_us[quarter : len(each_us) - quarter]) * self.executions

    @property
    def op(self) -> str:
        return self.details.get("op_name") or "unknown"

    @property
    def provider(self) -> str:
        return self.details.get("provider") or ""

    @property
    def is_compiled(self) -> bool:
        """Whether it is a subgraph that a provider compiled. Those are named after the provider, and numbered."""
        prefix = f"{self.provider}_{self.op}_"
        return self.name.startswith(prefix) and self.name[len(prefix) :].isdecimal()

    def precision(self, uses_tf32: bool | None) -> str | None:
        """What it computes in. The profile tells only the types of its tensors, which may differ from that."""
        if self.is_compiled:
            return None
        is_product = _PRODUCTS.search(self.op)
        if is_product and (self.op.startswith(("Q", "DynamicQuantize")) or "Integer" in self.op):
            return "int8"
        kinds: list[str] = [name for side in _SHAPES for tensor in self.details.get(side, ()) for name in tensor]
        # A mask, an index or a shape may come before the values, as in Where and OneHot.
        kind = min(kinds, key=lambda name: name in ("bool", "int32", "int64"), default=None)
        if is_product and kind == "float" and device_of(self.provider) == "cuda":
            return {True: "tf32", False: "fp32", None: None}[uses_tf32]
        return kind and _PRECISIONS.get(kind, kind)


class Totals:
    """Adds up each node's time over some calls."""

    def __init__(self, calls: Iterable[Call] = ()) -> None:
        self._nodes: dict[tuple[str, Any], Node] = {}
        self.calls = 0
        # This call stands for all in a timeline, since no stall is in it.
        self.fastest = Call(0, math.inf, ())
        for call in calls:
            self.add(call)

    def add(self, call: Call) -> None:
        self.calls += 1
        self.fastest = min(self.fastest, call, key=lambda each: each.duration_us)
        self._add(call.spans, None)

    def _add(self, spans: Sequence[_Nested], outer: Node | None) -> None:
        nodes = outer.body if outer else self._nodes
        for event, inner in _nodes_among(spans):
            details = event["args"]
            key = (event["name"], details.get("node_index"))
            if key not in nodes:
                nodes[key] = Node(event["name"].removesuffix(_NODE_SUFFIX), details, outer)
            node = nodes[key]
            if node.last_call != self.calls:
                node.last_call = self.calls
                node.counts.append(0)
                node.times_us.append(0.0)
            node.counts[-1] += 1
            node.times_us[-1] += event["dur"]
            if any(details.get(side) != node.details.get(side) for side in _SHAPES):
                node.has_one_shape = False
            if inner:
                # The gaps between a body's nodes are mostly the profiler's work, and go with the body's own event.
                node.times_us[-1] -= min(event["dur"], sum(span.event["dur"] for span in inner))
                node.iterations += sum(span.event["name"] == _GRAPH for span in inner)
                self._add(inner, node)

    def nodes(self, outer: Node | None = None) -> Iterator[Node]:
        """The nodes in the order in which they first ended: a body's nodes come before the node that holds them."""
        for node in (outer.body if outer else self._nodes).values():
            yield from self.nodes(node)
            yield node

    def kernel(self, node: Node, uses_tf32: bool | None = None) -> RuntimeKernel:
        """A node's row, with its mean time. `uses_tf32` tells whether CUDA computed FP32 products in TF32, if known."""
        op = "Subgraph" if node.is_compiled else _COPIES.get(node.op, node.op)
        inserted = node.op in _INSERTED or node.name.startswith("InsertedPrecisionFreeCast")
        time_ms = sum(node.times_us) / 1e3 / self.calls
        kernel = new_kernel(node.name, op, device_of(node.provider) or None, [node.name], time_ms, inserted)
        kernel["kernel"] = f"{node.op} ({node.provider})" if node.provider else None
        kernel["precision"] = node.precision(uses_tf32)
        if node.is_compiled:
            kernel["compiled"] = True
        if node.outer:
            kernel["repeats"], kernel["inside"] = node.executions / self.calls, node.outer.name
        return kernel


def use_device_times(kernels: Sequence[RuntimeKernel], times_us: dict[str, float], calls: int) -> bool:
    """On a GPU, a node's own event times only its launch. Put its kernels' time in place, and tell if there is any."""
    launching = [kernel for kernel in kernels if is_asynchronous(kernel)]
    if not any(kernel["name"] in times_us for kernel in launching):
        return False
    for kernel in launching:
        kernel["host_ms"], kernel["time_ms"] = kernel["time_ms"], times_us.get(kernel["name"], 0) / 1e3 / calls
    return True


def is_asynchronous(kernel: RuntimeKernel) -> bool:
    """Whether its provider only queues the work, and goes on."""
    return kernel["device"] in ("cuda", "TENSORRT", "NVTENSORRTRTX", "ROCM", "MIGRAPHX", "DML", "WEBGPU")


def subgraph_note(kernels: Iterable[RuntimeKernel]) -> str | None:
    compilers = sorted({str(kernel["kernel"]).rpartition("(")[2][:-1] for kernel in kernels if kernel.get("compiled")})
    if not compilers:
        return None
    return (
        f"{' and '.join(compilers)} compiled layers into subgraphs. Each is one row, and the time and precision of "
        "the layers in it cannot be seen. For those, use the device CPU or cuda, or the runtime openvino."
    )
