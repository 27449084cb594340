"""Per-kernel times from OpenVINO's performance counters and execution graph."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
import openvino as ov

from ...inputs.feed import Array
from ...shared import openvino_counters
from ...shared.json_types import Json
from ...shared.kernels import new_kernel
from ...shared.measurements import RuntimeKernel
from ...shared.openvino_counters import HOST_LAYERS, NO_KERNELS
from ...shared.operations import has_body
from . import settings
from .probes import least_kernel_ms

_TICK_MS = 0.001
_MICROSECOND = timedelta(microseconds=1)


class _Row(NamedTuple):
    """A row of `profiling_info`."""

    subgraph: int
    name: str
    op: str
    kernel: str
    executed: bool
    real_us: int
    cpu_us: int


class _Placed(NamedTuple):
    """A kernel with its place in the order of execution, and its position in the execution graph if it has one."""

    order: tuple[int, int]
    position: int | None
    kernel: RuntimeKernel


class _Times(NamedTuple):
    """Milliseconds per call for each row, as each plugin's readings are to be understood, and for each graph node."""

    cpu: Array
    gpu: Array
    host: Array
    last: Array
    graph: Array


def _read_rows(request: ov.InferRequest) -> list[_Row]:
    rows = []
    for row in request.profiling_info:
        subgraph, name = openvino_counters.split_subgraph(row.node_name)
        times = row.real_time // _MICROSECOND, row.cpu_time // _MICROSECOND
        rows.append(_Row(subgraph, name, row.node_type, row.exec_type, row.status.name == "EXECUTED", *times))
    return rows


def _read_graph(compiled: ov.CompiledModel) -> list[Json]:
    """The execution graph's nodes, producers first. Empty where the device has none, as the NPU."""
    try:
        ops = compiled.get_runtime_model().get_ordered_ops()
    except RuntimeError:
        return []
    position = {op.get_name(): index for index, op in enumerate(ops)}
    nodes: list[Json] = []
    for op in ops:
        node: Json = {key: value.astype(str) for key, value in op.get_rt_info().items()}
        node["name"] = op.get_friendly_name()
        node["reads"] = [position[value.get_node().get_name()] for value in op.input_values()]
        node["origins"] = openvino_counters.origins(node)
        node["input_types"] = [value.get_element_type().get_type_name() for value in op.input_values()]
        node["is_scalar"] = all(out.partial_shape.is_static and math.prod(out.shape) < 2 for out in op.outputs())
        node["follows_input"] = node.get("layerType") == "Input" or any(
            nodes[at]["follows_input"] for at in node["reads"]
        )
        nodes.append(node)
    return nodes if any("execTimeMcs" in node for node in nodes) else []


def _graph_us(node: Json) -> float:
    text = node.get("execTimeMcs", "")
    return float(text) if text.isdigit() else 0.0


def mean_over(intervals: Sequence[int], means_us: Array, counts: Array) -> Array:
    """Milliseconds per call during some intervals, from the running means and their counts at the end of each.

    With no intervals, it is the mean over all calls.
    """
    if not intervals:
        return np.asarray(means_us[-1] / 1e3)
    # OpenVINO only exposes a running mean, which includes the slow first inferences.
    totals, ends = means_us * counts, np.asarray(intervals)
    spent = (totals[ends] - totals[ends - 1]).sum(axis=0)
    # Means are cut to whole microseconds, so a tiny kernel can come out below zero.
    return np.asarray(np.maximum(spent / (counts[ends] - counts[ends - 1]).sum(axis=0), 0) / 1e3)


class Counters:
    """Reads the counters at the end of each interval. `placement` tells the device of each layer under HETERO."""

    def __init__(self, compiled: ov.CompiledModel, request: ov.InferRequest, device: str, placement: Json) -> None:
        self._compiled, self.request, self._device, self._placement = compiled, request, device, placement
        self.has_gpu = any(name.startswith("GPU") for name in (device, *placement.values()))
        self._calls: list[int] = []
        self._latencies_ms: list[float] = []
        self._rows: list[list[_Row]] = []
        self._graph: list[Json] = []
        self._graph_us: list[list[float]] = []

    def read_counters(self, calls: int) -> None:
        self._calls.append(calls)
        # The GPU plugin drops some kernels from its rows, and then only the graph has their time.
        if self.has_gpu or not self._rows:
            self._graph = _read_graph(self._compiled)
            self._graph_us.append([_graph_us(node) for node in self._graph])
        self._rows.append(_read_rows(self.request))
        self._latencies_ms.append(self.request.latency)

    def device_of(self, op: ov.Node) -> str:
        """Where a layer of the model runs. Its inputs and outputs are on the host."""
        is_end = op.get_type_name() in ("Parameter", "Result")
        return "CPU" if is_end else str(self._placement.get(op.get_friendly_name(), self._device))

    def _match(self, rows: Sequence[_Row], executed: Array) -> dict[int, int]:
        """The row of each node of the graph that has one, by their positions."""
        free: dict[tuple[str, bool], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            if executed[index] and row.op != "Parameter":
                free[row.name, row.op == "Reorder"].append(index)
                # The GPU plugin lists a kernel of its own making under its whole id, "type:name".
                if row.op == "Reorder" and ":" in row.name:
                    free[row.name.partition(":")[2], True].append(index)
        matched: dict[int, int] = {}
        used: set[int] = set()
        for by_origin in (False, True):
            for position, node in enumerate(self._graph):
                if position not in matched and node.get("layerType") not in NO_KERNELS:
                    # The graph names a GPU kernel after the output that it writes, and the rows after its layer.
                    names = node["origins"] if by_origin else [node["name"]]
                    kinds = {node.get("layerType") == "Reorder", *([False] if by_origin else [])}
                    options = (index for name in names for kind in kinds for index in free.get((name, kind), ()))
                    found = next((index for index in options if index not in used), None)
                    if found is not None:
                        matched[position] = found
                        used.add(found)
        return matched

    def _subgraph_devices(self, rows: Sequence[_Row]) -> dict[int, str]:
        votes: dict[int, Counter[str]] = defaultdict(Counter)
        for row in rows:
            if row.name in self._placement and row.op not in NO_KERNELS:
                votes[row.subgraph][self._placement[row.name]] += 1
        # The NPU's compiler renames layers, so its subgraph may have no name that was placed.
        unnamed = next((name for name in self._placement.values() if name.startswith("NPU")), self._device)
        return {row.subgraph: unnamed for row in rows} | {at: each.most_common(1)[0][0] for at, each in votes.items()}

    def _times(self, intervals: Sequence[int]) -> _Times:
        calls = np.array(self._calls)
        counts = np.cumsum(calls)[:, None]
        # Each reading of the graph makes the GPU plugin count the last inference once more.
        gpu_counts = counts + np.arange(1, len(calls) + 1)[:, None] * bool(self._graph)
        real_us, cpu_us = (
            np.array([[row[field] for row in interval] for interval in self._rows], float) for field in (5, 6)
        )
        return _Times(
            cpu=mean_over(intervals, real_us, counts),
            gpu=mean_over(intervals, real_us, gpu_counts),
            host=mean_over(intervals, cpu_us, gpu_counts),
            last=real_us[list(intervals) or [-1]].mean(axis=0) / 1e3,
            graph=mean_over(intervals, np.array(self._graph_us), gpu_counts) if self.has_gpu else np.array([]),
        )

    def _cpu_ms(self, counted_ms: float, is_scalar: bool = False) -> float:
        """A kernel's likely time. The CPU plugin cuts each call's time, and then their mean, to whole ticks."""
        if counted_ms >= _TICK_MS:
            return counted_ms + _TICK_MS / 2
        # A kernel that writes several elements shares them among the threads.
        return min(_TICK_MS, max(counted_ms, least_kernel_ms(1 if is_scalar else self._threads)))

    @cached_property
    def _threads(self) -> int:
        return int(settings.arithmetic_of(self._compiled, "CPU").get("INFERENCE_NUM_THREADS", 1)) or 1

    def _of_graph(self, matched: dict[int, int], times: _Times, booleans: set[str]) -> Iterator[_Placed]:
        """The kernels of the execution graph."""
        rows, subgraph = self._rows[-1], 0
        devices, precisions = self._subgraph_devices(rows), openvino_counters.precisions(self._graph, booleans)
        for position, (node, precision) in enumerate(zip(self._graph, precisions)):
            index = matched.get(position)
            op, origins, row = node.get("layerType", "Result"), node["origins"], None if index is None else rows[index]
            subgraph = row.subgraph if row else subgraph
            placed = next((self._placement[name] for name in origins if name in self._placement), None)
            device = (None if row else placed) or devices.get(subgraph, self._device)
            if op in NO_KERNELS:
                continue
            name, on_gpu = node["primitiveType"], device.startswith("GPU")
            kernel = new_kernel(node["name"], op, device, origins, inserted=not origins)
            kernel["kernel"] = openvino_counters.kernel_name(name)
            kernel["precision"] = None if has_body(op) else precision
            if not on_gpu:
                if index is None and not _runs_on_cpu(node):
                    continue
                kernel["time_ms"] = self._cpu_ms(0 if index is None else times.cpu[index], node["is_scalar"])
            elif not node["execTimeMcs"].isdigit() and not has_body(op):
                continue
            elif origins or index is None:
                kernel["time_ms"] = times.graph[position]
                kernel["host_ms"] = None if index is None else times.host[index]
            else:
                # Kernels of the plugin's own making report the last inference in the rows, and the first in the graph.
                kernel["time_ms"] = times.last[index]
            if on_gpu and ((row and row.kernel == "CPU") or openvino_counters.runs_on_host(op, name)):
                kernel.update({"device": "CPU", "host_of": device})
            if on_gpu and (has_body(op) or (op in HOST_LAYERS and name == "undef")):
                # Such a kernel's counter holds none of its work.
                kernel["time_ms"] = None
            yield _Placed((subgraph, int(node["execOrder"])), position, kernel)

    def _of_rows(self, matched: dict[int, int], executed: Array, times: _Times) -> Iterator[_Placed]:
        """The kernels that are not in the execution graph.

        The NPU has no such graph. Under HETERO, the layers that lead up to its part are then cut off from it too.
        """
        rows = self._rows[-1]
        devices, used = self._subgraph_devices(rows), set(matched.values())
        in_graph = {rows[index].subgraph for index in used}
        for index, row in enumerate(rows):
            device = devices[row.subgraph]
            # The GPU plugin has rows that repeat others, which only its graph tells.
            is_known = index in used or (device.startswith("GPU") and row.subgraph in in_graph)
            if executed[index] and not is_known and row.op not in NO_KERNELS:
                # The NPU plugin reports the last inference.
                time_ms = times.last[index]
                if device.startswith(("CPU", "GPU")):
                    time_ms = self._cpu_ms(times.cpu[index]) if device.startswith("CPU") else times.gpu[index]
                kernel = new_kernel(row.name, row.op, device, [row.name], time_ms)
                yield _Placed((row.subgraph, index), None, {**kernel, "kernel": row.kernel})

    def kernels(self, intervals: Sequence[int], model: ov.Model | None = None) -> list[RuntimeKernel]:
        """The kernels in execution order. `model` is the one that was compiled, where it is at hand."""
        rows = self._rows[-1]
        if any([row.name for row in earlier] != [row.name for row in rows] for earlier in self._rows):
            self._rows = [_in_order_of(rows, earlier) for earlier in self._rows]
        executed = np.array([any(row.executed for row in readings) for readings in zip(*self._rows)])
        times, matched = self._times(intervals), self._match(rows, executed)
        layers = model.get_ops() if model else []
        booleans = {op.get_friendly_name() for op in layers if op.get_output_element_type(0) == ov.Type.boolean}
        placed = [*self._of_graph(matched, times, booleans), *self._of_rows(matched, executed, times)]
        kernels = _link(self._graph, placed)
        on_npu = [kernel for kernel in kernels if str(kernel["device"]).startswith("NPU")]
        if on_npu:
            npu_ms, all_ms = (sum(kernel["time_ms"] or 0 for kernel in some) for some in (on_npu, kernels))
            latency_ms = np.median([self._latencies_ms[interval] for interval in intervals or [-1]])
            runs = self._npu_runs(npu_ms, latency_ms - (all_ms - npu_ms))
            for kernel in on_npu:
                kernel["time_ms"] = (kernel["time_ms"] or 0) * runs
        return kernels

    def _npu_runs(self, counted_ms: float, latency_ms: float) -> int:
        """How often the NPU ran its kernels in one call.

        Where it can, the plugin compiles a model for one sample and runs that for each, with one set of counters.
        Whether it did depends on its version and on the driver, and it does not say. So the latency decides.
        """
        tensors = [*self.request.input_tensors, *([] if self._placement else self.request.output_tensors)]
        sizes = {tensor.shape[0] if len(tensor.shape) else 1 for tensor in tensors}
        if len(sizes) != 1 or self.request.query_state():
            return 1
        batch = int(sizes.pop())
        return batch if counted_ms * math.sqrt(batch) < latency_ms else 1


def _runs_on_cpu(node: Json) -> bool:
    """Whether a node without a counter's reading ran all the same, in less than one tick.

    Kernels that prepare weights ran while compiling. Those of no known type, and reorders, may be only views.
    """
    is_view = node["primitiveType"].startswith(("unknown", "undef")) or node["layerType"] == "Reorder"
    return bool(node["follows_input"]) and not is_view


def _in_order_of(rows: Sequence[_Row], other: Sequence[_Row]) -> list[_Row]:
    known = {row[:3]: row for row in other}
    return [known.get(row[:3], row._replace(executed=False, real_us=0, cpu_us=0)) for row in rows]


def _link(graph: Sequence[Json], placed: Sequence[_Placed]) -> list[RuntimeKernel]:
    """All kernels in execution order. Those of the graph get the kernels that they read from."""
    placed = sorted(placed, key=lambda each: each.order)
    rank = {each.position: index for index, each in enumerate(placed)}
    writers: list[set[int]] = []
    for position, node in enumerate(graph):
        # Edges pass through the nodes that do not run.
        reads = set().union(*(writers[other] for other in node["reads"]))
        if position in rank:
            placed[rank[position]].kernel["reads"] = sorted(reads)
        writers.append({rank[position]} if position in rank else reads)
    return [each.kernel for each in placed]
