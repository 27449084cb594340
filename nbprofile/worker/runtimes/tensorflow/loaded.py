"""A graph in a session of TensorFlow."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.util import _pywrap_util_port

from ...inputs.feed import Array, Feed
from ...protocol import Failure, note
from ...shared.measurements import Note, RuntimeGraph, RuntimeKernel, Span
from ...shared.messages import Figures, Variant
from ...shared.timelines import Bar, median_call, timeline_of
from ...system import hardware
from .. import attempt
from ..session import Counting, Description, Session, elapsed_ms, overlap_on_threads
from . import probe, settings, source, step_stats
from .executions import TO_DEVICE, TO_HOST, Totals, of_typical
from .part import Part

_ALIGNMENT = 64
# Step stats hold an entry per operation and call, and are read in Python.
_ENTRIES_PER_INTERVAL = 4000
_READ_AHEAD: list[source.Source] = []


def read_ahead(variant: Variant) -> None:
    """Read the model of the next session."""
    settings.gpu_of(variant["device"])
    _READ_AHEAD.append(source.read(variant))


def load_plainly(variant: Variant) -> None:
    """Load the whole file for the CPU, with none of the variant's options."""
    source.read({"model": variant["model"], "label": variant["label"]}).load(tf.compat.v1.Session(graph=tf.Graph()))


def _aligned(values: Array) -> Array:
    """TensorFlow copies an input on every call, unless it is aligned as its own tensors are."""
    buffer = np.empty(values.nbytes + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    copy = buffer[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


class _Interval(NamedTuple):
    calls: list[Totals]
    typical_call: list[Bar]


class _Loaded(Session):
    def __init__(self, variant: Variant, counting: Counting | None) -> None:
        self._variant, self._gpu = variant, settings.gpu_of(variant["device"])
        self._device = "CPU" if self._gpu is None else settings.gpu_name(self._gpu)
        cores = hardware.physical_cores()
        self._streams = variant.get("streams") or (cores if variant.get("hint") == "throughput" else 1)
        self.requests = (variant.get("requests") or self._streams) if counting is None else 1
        threads = max(1, variant.get("threads", cores) // self._streams)
        # Streams share one pool, unless it has one thread: then each caller computes. Layers are counted on one stream.
        shared = threads * self._streams if threads > 1 and counting is None else threads
        self._config = settings.configure(variant, self._gpu, shared)

        read = _READ_AHEAD.pop() if _READ_AHEAD else source.read(variant)
        remedy = "Check `shapes`, `batch` and `cut_at`; if it has custom operations, pass `extensions`"
        with attempt(f"load {variant['label']}", remedy):
            self._part = part = Part(read, variant)
            ports = part.ports()
            looks_up = any(port.dtype.kind in "iu" for port in ports)
            self.feed = Feed(ports, variant, part.describe() if looks_up else None)
            part.fix_shapes(self.feed.shapes)
            options = config_pb2.CallableOptions(feed=part.inputs.values(), fetch=part.outputs.values())
            if counting:
                levels = config_pb2.RunOptions
                options.run_options.trace_level = levels.SOFTWARE_TRACE if self._gpu is None else levels.FULL_TRACE
            started = time.perf_counter()
            self._session = tf.compat.v1.Session(graph=tf.Graph(), config=self._config)
            read.load(self._session)
            # Session.run would look up its arguments again on every call, and optimise the graph in the first.
            self._callable = self._session._make_callable_from_options(options)
            self.compile_ms = elapsed_ms(started)
        if self._gpu is not None and not any(each.device_type == "GPU" for each in self._session.list_devices()):
            raise Failure(f"TensorFlow could not start {self._device}. Check its driver and its free memory.")

        self._traces: list[Any] = []
        self._intervals: list[_Interval] = []
        if counting:
            self.most_calls = max(3, _ENTRIES_PER_INTERVAL // len(read.graph_def.node))
        self.bind(self.feed.values(0))
        self.call = self._run if counting is None else self._run_traced

    def _run(self) -> None:
        self._results: list[Any] = self._callable(*self._values)

    def _run_traced(self) -> None:
        self._traces.append(config_pb2.RunMetadata())
        self._results = self._callable(*self._values, run_metadata=self._traces[-1])

    def bind(self, values: dict[str, Array]) -> None:
        self._values = [each.astype(object) if each.dtype.kind == "U" else _aligned(each) for each in values.values()]

    def outputs(self) -> dict[str, Array]:
        return {name: np.asarray(values) for name, values in zip(self._part.outputs, self._results)}

    def _notes(self) -> list[Note]:
        notes = []
        if self._variant.get("precision") not in (None, *(() if self._gpu is None else ("fp32", "tf32"))):
            message = (
                "TensorFlow runs a graph in the precision of its file. For fp16 on a GPU, pass "
                'config={"graph_options.rewrite_options.auto_mixed_precision": "ON"}.'
            )
            notes.append(note("ignored_option", message))
        if self._part.has_xla() or self._config.graph_options.optimizer_options.global_jit_level > 0:
            message = "What XLA compiles runs as one operation. To see its layers, export and run it without XLA."
            notes.append(note("not_captured", message))
        return notes

    def describe(self) -> Description:
        pool = self._config.intra_op_parallelism_threads
        properties = {
            "config": text_format.MessageToString(self._config, as_one_line=True),
            "onednn": str(_pywrap_util_port.IsMklEnabled()),
        }
        if self._gpu is not None:
            properties["tf32"] = str(tf.config.experimental.tensor_float_32_execution_enabled())
        return {
            "settings": {
                "devices": [self._device],
                "streams": self._streams,
                "threads": max(pool, self._streams) if pool > 0 else None,
                "requests": self.requests,
            },
            "environment": {
                "runtime_version": settings.VERSION,
                "device_name": settings.device_name(self._gpu),
                "properties": properties,
            },
            "notes": self._notes(),
        }

    def figures(self) -> Figures:
        return {"event_cost_ms": probe.event_cost_ms()}

    def graph(self) -> RuntimeGraph | None:
        return self._part.describe(self._session.graph)

    def overlap(self, done: Callable[[Sequence[Sequence[float]]], bool]) -> list[list[float]]:
        return overlap_on_threads(self._run, self.requests, done)

    def read_counters(self, calls: int) -> None:
        traced, self._traces = [trace.step_stats for trace in self._traces], []
        totals = [Totals() for _ in traced]
        for call, stats in zip(totals, traced):
            call.add_call(step_stats.executions(stats, self._device), step_stats.gpu_work(stats, self._device))
        by_time = sorted(zip(totals, traced), key=lambda each: each[0].busy_ms())
        typical = list(step_stats.bars(by_time[(len(by_time) - 1) // 2][1], self._device)) if traced else []
        self._intervals.append(_Interval(totals, typical))

    def timeline(self) -> list[Span]:
        return self._timeline

    def kernels(self, intervals: Sequence[int]) -> list[RuntimeKernel]:
        chosen = [self._intervals[number] for number in intervals]
        self._intervals = [_Interval([], [])] * len(self._intervals)
        kernels = of_typical([call for interval in chosen for call in interval.calls]).kernels()
        # An operation that only hands a tensor on has no row.
        names = {kernel["name"] for kernel in kernels}
        typical = median_call(interval.typical_call for interval in chosen)
        self._timeline = timeline_of(bar for bar in typical if bar.kernel in names)
        if kernels and all(kernel["device"] != self._device for kernel in kernels):
            raise Failure(
                f'TensorFlow placed no operation on {self._device}, so all ran on the CPU. Pass device="CPU".'
            )
        if any(kernel["time_ms"] is None for kernel in kernels):
            raise Failure(
                "TensorFlow did not trace all work on the GPU, so layers would lack times. Put CUPTI (libcupti.so) on "
                "LD_LIBRARY_PATH, and check that this user may profile the GPU."
            )
        constant = self._part.constant()
        copied = {TO_DEVICE: self._part.inputs, TO_HOST: self._part.outputs}
        for kernel in kernels:
            if kernel["op"] in copied and kernel["name"] == kernel["kernel"]:
                # The tracer named no tensor for these copies.
                kernel["origins"] = list(copied[kernel["op"]].values())
            # The weights of a SavedModel are variables, which are prepared on every call.
            kernel["inserted"] = kernel["inserted"] or kernel["origins"][0] in constant
        return kernels


def open_session(variant: Variant, counting: Counting | None) -> Session:
    return _Loaded(variant, counting)
