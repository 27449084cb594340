"""A model loaded by ONNX Runtime."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ...inputs.feed import Array, Feed
from ...inputs.shapes import Port
from ...protocol import Failure, note
from ...shared.measurements import Note, RuntimeGraph, RuntimeKernel, Span
from ...shared.messages import Figures, Variant
from ...shared.onnxruntime_profile import Totals, subgraph_note
from ...system import hardware
from .. import attempt, quantizing
from ..session import Counting, Description, Session, elapsed_ms, overlap_on_threads
from . import events, probe, providers, settings
from .values import as_array, as_input

# The profile holds an event per kernel and call, at half a kilobyte each.
_EVENTS_PER_INTERVAL = 2000


def _feed(variant: Variant) -> tuple[Feed, Any]:
    """The inputs, and what the request tells of the model's graph."""
    brought = json.loads(Path(variant["graph"]).read_text(encoding="utf-8"))
    ports = [Port(port["name"], port["dims"], np.dtype(port["dtype"])) for port in brought["ports"]]
    return Feed(ports, variant, brought), brought


def load_plainly(variant: Variant) -> None:
    ort.InferenceSession(variant["model"], providers=[providers.CPU])


def quantize(variant: Variant) -> None:
    # Where NNCF is at hand, so is this package.
    onnx = importlib.import_module("onnx")
    model = onnx.load(variant.get("adapted") or variant["model"], load_external_data=False)
    onnx.load_external_data_for_model(model, os.path.dirname(variant["model"]))
    result = quantizing.quantize(model, _feed(variant)[0], {node.op_type for node in model.graph.node}, variant)
    onnx.save(result, variant["target"])


class LoadedModel(Session):
    counts_again = False

    def __init__(self, variant: Variant, counting: Counting | None) -> None:
        self._variant = variant
        self._providers = providers.Providers(variant)
        self.feed, brought = _feed(variant)

        cores = hardware.physical_cores()
        self._streams = variant.get("streams") or (cores if variant.get("hint") == "throughput" else 1)
        self.requests = 1 if counting else variant.get("requests") or self._streams
        options = self._options = ort.SessionOptions()
        options.log_severity_level = settings.FATAL_ONLY
        # Left alone, ONNX Runtime counts the machine's cores, and not those that this process may use.
        threads = variant.get("threads", cores)
        options.intra_op_num_threads, options.inter_op_num_threads = max(1, threads // self._streams), threads
        self._providers.use_threads(threads)
        settings.apply(self._providers.session_config, options)
        for library in variant.get("extensions", []):
            with attempt(f"load the extension {Path(library).name}", "Build it against this version of ONNX Runtime"):
                options.register_custom_ops_library(library)
        # As in OpenVINO, the runtime knows the shapes when it optimises.
        for name, symbols in brought["free_dims"].items():
            for symbol, size in zip(symbols, self.feed.shapes[name]):
                if symbol:
                    options.add_free_dimension_override_by_name(symbol, size)

        self._intervals: list[range] = []
        self._edges: events.Edges = {}
        self._graph: RuntimeGraph | None = None
        self._timeline: list[Span] = []
        self._notes: list[Note] = []
        remedy = "Check `shapes` and `config`, or export the model with an older opset"
        with attempt(f"load {variant['label']}", remedy):
            if counting:
                self.most_calls = max(1, _EVENTS_PER_INTERVAL // brought["node_count"])
                self._load_counted()
            else:
                self._load()
        self._session.disable_fallback()
        self._names = [output.name for output in self._session.get_outputs()]
        self.bind(self.feed.values(0))
        self.call = self._run

    def _load(self) -> None:
        model: str | bytes = self._variant.get("adapted") or self._variant["model"]
        if self._variant.get("adapted") and self._variant.get("side_files"):
            # The copy lies elsewhere than its external data, and only a model in memory can be told where that is.
            model, folder = Path(self._variant["adapted"]).read_bytes(), os.path.dirname(self._variant["model"])
            self._options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        started = time.perf_counter()
        self._session = self._providers.open(model, self._options)
        self.compile_ms = elapsed_ms(started)

    def _load_counted(self) -> None:
        # A CUDA kernel's event would otherwise end when it is launched.
        os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
        options, scratch = self._options, Path(tempfile.mkdtemp(dir=self._variant["folder"]))
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch}-profile"
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        try:
            # A provider that compiles its nodes cannot save them. Its kernels then have no edges.
            with suppress(Exception):
                if self._variant["first"] and not self._providers.compiles:
                    options.optimized_model_filepath = str(scratch / "optimized.onnx")
                    options.add_session_config_entry(
                        "session.optimized_model_external_initializers_file_name", "weights"
                    )
                    self._load()
                    self._edges = events.read_edges((scratch / "optimized.onnx").read_bytes())
                    return
            options.optimized_model_filepath = ""
            self._load()
        finally:
            shutil.rmtree(scratch)

    def _run(self) -> None:
        self._results: list[Any] = self._session.run(self._names, self._values)

    def bind(self, values: dict[str, Array]) -> None:
        self._values = {name: as_input(array) for name, array in values.items()}

    def outputs(self) -> dict[str, Array]:
        arrays = zip(self._names, map(as_array, self._results))
        return {name: array for name, array in arrays if array is not None}

    def describe(self) -> Description:
        options, notes = self._options, []
        if self._variant.get("precision") in ("fp16", "bf16") and not self._providers.compiles:
            message = "ONNX Runtime runs a model in the precision of its file. Convert the file to change it."
            notes.append(note("ignored_option", message))
        return {
            "settings": {
                "devices": [self._providers.device],
                "streams": self._streams,
                # Each caller computes too, beside the pool that all of them share.
                "threads": options.intra_op_num_threads + self._streams - 1,
                "requests": self.requests,
            },
            "environment": {
                "runtime_version": settings.VERSION,
                "device_name": self._providers.device_name(),
                "properties": {
                    "providers": ",".join(self._session.get_providers()),
                    "graph_optimization_level": options.graph_optimization_level.name,
                    "execution_mode": options.execution_mode.name,
                    "intra_op_num_threads": str(options.intra_op_num_threads),
                    **self._session.get_provider_options().get(self._providers.name, {}),
                },
            },
            "notes": notes,
        }

    def graph(self) -> RuntimeGraph | None:
        return self._graph

    def timeline(self) -> list[Span]:
        return self._timeline

    def figures(self) -> Figures:
        figures = Figures(event_cost_ms=self._costs.event_ms, notes=self._notes)
        # `config` may have switched TF32 off, and the peaks are measured without it.
        if self._providers.gpu and providers.uses_tf32(self._session, self._providers.gpu) is False:
            figures["peak_precision"] = "fp32"
        return figures

    def overlap(self, done: Callable[[Sequence[Sequence[float]]], bool]) -> list[list[float]]:
        return overlap_on_threads(self._run, self.requests, done)

    def read_counters(self, calls: int) -> None:
        start = self._intervals[-1].stop if self._intervals else 0
        self._intervals.append(range(start, start + calls))

    def kernels(self, intervals: Sequence[int]) -> list[RuntimeKernel]:
        reader, calls = events.read_calls(self._session.end_profiling())
        # Past a million events the profile drops the rest.
        kept = [calls[number] for interval in intervals for number in self._intervals[interval] if number < len(calls)]
        if not kept:
            raise Failure(
                "ONNX Runtime's profile overflowed before the layers were timed. Profile a part, with `cut_at`."
            )
        gpu, totals = self._providers.gpu, Totals(kept)
        self._timeline = reader.timeline(totals.fastest, gpu)
        kernels, tensors = events.read_kernels(totals, self._edges, providers.uses_tf32(self._session, gpu))
        providers.place(kernels, gpu)
        blocking = self._providers.arguments() if self._providers.kind == "CUDA" else []
        self._costs = probe.costs(self._options.intra_op_num_threads, self._variant["folder"], blocking)
        self._costs.set_floors(kernels)
        # Without knowing what a compiled subgraph covers, its layers would be put down to the kernels beside it.
        self._graph = {"tensors": tensors} if self._providers.cover(kernels, self._session) else None
        if message := subgraph_note(kernels):
            self._notes.append(note("compiled_subgraph", message))
        return events.with_transfers(kernels, kept, gpu, list(self._values), self._names) if gpu else kernels
