"""Per-kernel times from OpenVINO's performance counters and execution graph."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import openvino as ov

from ...inputs import Array
from ...protocol import Json
from .host_layers import UNCOUNTED

_NO_KERNELS = {"Input", "Output", "Parameter", "Result", "Const", "Constant", "Data"}
_SUBGRAPH = re.compile(r"subgraph(\d+): ")
_PRECISIONS = {"f32": "fp32", "f16": "fp16", "f64": "fp64", "i8": "int8", "u8": "int8", "i32": "int32", "i64": "int64"}
_FLOATS = ("f32", "f16", "bf16")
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


def _read_rows(request: ov.InferRequest) -> list[_Row]:
    rows = []
    for row in request.profiling_info:
        prefix = _SUBGRAPH.match(row.node_name)
        subgraph, name = (int(prefix[1]), row.node_name[prefix.end() :]) if prefix else (0, row.node_name)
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
    nodes = []
    for op in ops:
        node: Json = {key: value.astype(str) for key, value in op.get_rt_info().items()}
        node["name"] = op.get_friendly_name()
        node["reads"] = [position[value.get_node().get_name()] for value in op.input_values()]
        nodes.append(node)
    return nodes if any("execTimeMcs" in node for node in nodes) else []


def _graph_us(node: Json) -> float:
    text = node.get("execTimeMcs", "")
    return float(text) if text.isdigit() else 0.0


def _origins(node: Json) -> list[str]:
    return [name for name in node.get("originalLayersNames", "").split(",") if name]


def mean_over(laps: Sequence[int], means_us: Array, counts: Array) -> Array:
    """Milliseconds per call during some laps, from the running means and their counts at the end of every lap.

    With no laps, it is the mean over all calls.
    """
    if not laps:
        return np.asarray(means_us[-1] / 1e3)
    # OpenVINO only exposes a running mean, which includes the slow first inferences.
    totals, ends = means_us * counts, np.asarray(laps)
    spent = (totals[ends] - totals[ends - 1]).sum(axis=0)
    # Means are cut to whole microseconds, so a tiny kernel can come out below zero.
    return np.asarray(np.maximum(spent / (counts[ends] - counts[ends - 1]).sum(axis=0), 0) / 1e3)


class Counters:
    """Reads the counters at the end of each lap. `placement` tells the device of each layer under HETERO."""

    def __init__(self, compiled: ov.CompiledModel, request: ov.InferRequest, device: str, placement: Json) -> None:
        self._compiled, self._request, self._device, self._placement = compiled, request, device, placement
        self._has_gpu = any(name.startswith("GPU") for name in (device, *placement.values()))
        self._calls: list[int] = []
        self._rows: list[list[_Row]] = []
        self._graph: list[Json] = []
        self._graph_us: list[list[float]] = []

    def end_lap(self, calls: int) -> None:
        self._calls.append(calls)
        # The GPU plugin drops some kernels from its rows, and then only the graph has their time.
        if self._has_gpu or not self._rows:
            self._graph = _read_graph(self._compiled)
            self._graph_us.append([_graph_us(node) for node in self._graph])
        self._rows.append(_read_rows(self._request))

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
                if position not in matched and node.get("layerType") not in _NO_KERNELS:
                    # The graph names a GPU kernel after the output that it writes, and the rows after its layer.
                    names = _origins(node) if by_origin else [node["name"]]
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
            if row.name in self._placement and row.op not in _NO_KERNELS:
                votes[row.subgraph][self._placement[row.name]] += 1
        return {subgraph: counted.most_common(1)[0][0] for subgraph, counted in votes.items()}

    def kernels(self, laps: Sequence[int]) -> list[Json]:
        rows = self._rows[-1]
        if any([row.name for row in earlier] != [row.name for row in rows] for earlier in self._rows):
            self._rows = [_in_order_of(rows, earlier) for earlier in self._rows]
        calls = np.array(self._calls)
        counts = np.cumsum(calls)[:, None]
        # Each reading of the graph makes the GPU plugin count the last inference once more.
        gpu_counts = counts + np.arange(1, len(calls) + 1)[:, None]
        real_us, cpu_us = (np.array([[row[field] for row in lap] for lap in self._rows], float) for field in (5, 6))
        executed = np.array([any(row.executed for row in readings) for readings in zip(*self._rows)])
        last_ms = real_us[list(laps) or [-1]].mean(axis=0) / 1e3
        if not self._graph:
            # The NPU plugin reports the last inference.
            return [
                _bare_kernel(row, self._device, last_ms[index])
                for index, row in enumerate(rows)
                if executed[index] and row.op not in _NO_KERNELS
            ]
        cpu_ms = mean_over(laps, real_us, counts)
        host_ms = mean_over(laps, cpu_us, gpu_counts)
        graph_ms = mean_over(laps, np.array(self._graph_us), gpu_counts) if self._has_gpu else cpu_ms

        devices, subgraph = self._subgraph_devices(rows), 0
        found: dict[int, Json] = {}
        matched = self._match(rows, executed)
        for position, node in enumerate(self._graph):
            index = matched.get(position)
            op, origins, row = node.get("layerType", "Result"), _origins(node), None if index is None else rows[index]
            subgraph = row.subgraph if row else subgraph
            placed = next((self._placement[name] for name in origins if name in self._placement), None)
            device = (devices.get(subgraph) if row else placed) or placed or devices.get(subgraph, self._device)
            kernel: Json = {"device": device, "host_ms": None}
            if op in _NO_KERNELS:
                continue
            if not device.startswith("GPU"):
                # Kernels that prepare weights are in the graph only, and ran while compiling.
                if index is None:
                    continue
                kernel["time_ms"] = cpu_ms[index]
            elif not node["execTimeMcs"].isdigit():
                continue
            elif origins or index is None:
                kernel["time_ms"] = graph_ms[position]
                kernel["host_ms"] = None if index is None else host_ms[index]
            else:
                # Kernels of the plugin's own making report the last inference in the rows, and the first in the graph.
                kernel["time_ms"] = last_ms[index]
            name = node["primitiveType"]
            if device.startswith("GPU") and _on_host(op, name, row):
                kernel.update(device="CPU", host_of=device)
            precision = node.get("runtimePrecision", "").lower()
            # With weights stored in half precision, it tells theirs. The kernel's name tells what it computes in.
            if precision in _FLOATS and name.rpartition("_")[2].lower() in _FLOATS:
                precision = name.rpartition("_")[2].lower()
            kernel.update(
                name=node["name"],
                op=op,
                kernel=None if name == "undef" else name,
                precision=_PRECISIONS.get(precision, precision if precision not in ("", "dynamic") else None),
                origins=origins,
                inserted=not origins,
                order=(subgraph, int(node["execOrder"])),
            )
            found[position] = kernel
        return _link(self._graph, found)


def _on_host(op: str, kernel: str, row: _Row | None) -> bool:
    return (row is not None and row.kernel == "CPU") or "cpu_impl" in kernel or (op in UNCOUNTED and kernel == "undef")


def _in_order_of(rows: Sequence[_Row], other: Sequence[_Row]) -> list[_Row]:
    known = {row[:3]: row for row in other}
    return [known.get(row[:3], row._replace(executed=False, real_us=0, cpu_us=0)) for row in rows]


def _bare_kernel(row: _Row, device: str, time_ms: float) -> Json:
    unknown: dict[str, Any] = dict.fromkeys(("precision", "host_ms"))
    described = {"name": row.name, "op": row.op, "kernel": row.kernel, "device": device, "time_ms": time_ms}
    return {**unknown, **described, "origins": [row.name], "inserted": False, "reads": []}


def _link(graph: Sequence[Json], found: dict[int, Json]) -> list[Json]:
    """The kernels in execution order, each with the kernels that it reads from, through nodes that do not run."""
    order = sorted(found, key=lambda position: found[position].pop("order"))
    rank = {position: index for index, position in enumerate(order)}
    writers: list[set[int]] = []
    for position, node in enumerate(graph):
        reads = set().union(*(writers[other] for other in node["reads"]))
        if position in found:
            found[position]["reads"] = sorted(reads)
        writers.append({rank[position]} if position in found else reads)
    return [found[position] for position in order]
