"""Measures what the profiler adds to a node's time, on a chain of nodes that do next to nothing."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime as ort

from ...shared.json_types import Json
from ...shared.measurements import RuntimeKernel
from ...shared.onnxruntime_profile import Totals
from . import events, providers, settings

_NODES, _CALLS = 32, 15


class Costs(NamedTuple):
    # What the profiler adds for one event, and what a node with next to nothing to do takes without the profiler.
    event_ms: float
    node_ms: float

    def set_floors(self, kernels: Sequence[RuntimeKernel]) -> None:
        """Tell each kernel the least that is left of it once the profiler's cost is taken out."""
        for kernel in (kernel for kernel in kernels if "events" in kernel):
            kernel["least_ms"] = kernel["events"] * self.node_ms


class _Session(ort.InferenceSession):  # type: ignore[misc]
    """A session that keeps the methods as they are before a capture hooks them."""

    __init__, run = ort.InferenceSession.__init__, ort.InferenceSession.run


def _field(number: int, *parts: bytes) -> bytes:
    """A string or a message within a protobuf message, of under 16 kB. The onnx package may not be at hand."""
    content = b"".join(parts)
    return bytes([number << 3 | 2, len(content) & 127 | 128, len(content) >> 7]) + content


def _chain(length: int) -> bytes:
    """A model that is a chain of Neg nodes. The numbers are those of the fields in onnx.proto."""
    names = [f"t{number}".encode() for number in range(length + 1)]
    nodes = [_field(1, _field(1, a), _field(2, b), _field(3, b), _field(4, b"Neg")) for a, b in zip(names, names[1:])]
    floats = _field(2, _field(1, b"\x08\x01"))
    ports = _field(11, _field(1, names[0]), floats), _field(12, _field(1, names[-1]), floats)
    ir_version_8, opset_13 = b"\x08\x08", _field(8, b"\x10\x0d")
    return ir_version_8 + _field(7, *nodes, _field(2, b"probe"), *ports) + opset_13


def _call_ms(session: _Session) -> float:
    values, times = {"t0": np.ones((1, 1), np.float32)}, []
    for _ in range(_CALLS):
        started = time.perf_counter()
        session.run(None, values)
        times.append((time.perf_counter() - started) * 1e3)
    return statistics.median(times)


def costs(threads: int, folder: str, blocking: Sequence[tuple[str, Json]] = ()) -> Costs:
    """Measure the costs. An event's grows with `threads`, on each of which every event reports.

    `blocking` holds a GPU's providers if the counted process waits for each kernel, since that wait is a cost too.
    """
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = settings.FATAL_ONLY, threads
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.profile_file_prefix = True, os.path.join(folder, f"{os.getpid()}-probe")
    session = _Session(_chain(_NODES), options, list(blocking) or [(providers.CPU, {})])
    _call_ms(session)
    _, calls = events.read_calls(session.end_profiling())
    counted_ms = sum(node.steady_us() for node in Totals(calls).nodes()) / 1e3 / len(calls)
    if blocking:
        return Costs(counted_ms / _NODES, 0.0)
    options.enable_profiling, options.intra_op_num_threads = False, 1
    chain_ms, single_ms = _call_ms(session), _call_ms(_Session(_chain(1), options, [providers.CPU]))
    return Costs(max(0.0, counted_ms - chain_ms) / _NODES, max(0.0, chain_ms - single_ms) / (_NODES - 1))
