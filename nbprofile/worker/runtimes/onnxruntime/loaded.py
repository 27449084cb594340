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

from ... import hardware, quantizing
from ...inputs import Array, Feed
from ...protocol import Failure, Json, note
from ...session import Session, elapsed_ms, overlap_on_threads
from ...shapes import Port
from .. import attempt
from . import events, settings

# The profile holds an event per kernel and call, at half a kilobyte each.
_EVENTS_PER_LAP = 2000
_FATAL_ONLY = 4


def _feed(variant: Json) -> tuple[Feed, Json]:
    """Also what the request tells of the model's graph."""
    brought = json.loads(Path(variant["graph"]).read_text(encoding="utf-8"))
    ports = [Port(port["name"], port["dims"], np.dtype(port["dtype"])) for port in brought["ports"]]
    return Feed(ports, variant, brought), brought


def quantize(variant: Json) -> None:
    # Where NNCF is at hand, so is this package.
    onnx = importlib.import_module("onnx")
    model = onnx.load(variant.get("adapted") or variant["model"], load_external_data=False)
    onnx.load_external_data_for_model(model, os.path.dirname(variant["model"]))
    result = quantizing.quantize(model, _feed(variant)[0], {node.op_type for node in model.graph.node}, variant)
    onnx.save(result, variant["target"])


class _Loaded(Session):
    counts_again = False

    def __init__(self, variant: Json, like: Json | None) -> None:
        self._variant = variant
        self._provider, self._provider_options = settings.provider(variant["device"])
        self.feed, brought = _feed(variant)

        cores = hardware.physical_cores()
        self._streams = variant.get("streams") or (cores if variant.get("hint") == "throughput" else 1)
        self.requests = (variant.get("requests") or self._streams) if like is None else 1
        options = self._options = ort.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        # Left alone, ONNX Runtime counts the machine's cores, and not those that this process may use.
        options.intra_op_num_threads = max(1, variant.get("threads", cores) // self._streams)
        on_cpu = self._provider == settings.CPU
        settings.apply(variant.get("config", {}), options, None if on_cpu else self._provider_options)
        for library in variant.get("extensions", []):
            with attempt(f"load the extension {Path(library).name}", "Build it against this version of ONNX Runtime"):
                options.register_custom_ops_library(library)
        # As in OpenVINO, the runtime knows the shapes when it optimises.
        for name, symbols in brought["free_dims"].items():
            for symbol, size in zip(symbols, self.feed.shapes[name]):
                if symbol:
                    options.add_free_dimension_override_by_name(symbol, size)

        self._laps: list[range] = []
        self._edges: events.Edges = {}
        self._tensors: Json = {}
        remedy = 'Check `shapes` and `config`, export the model with an older opset, or pass runtime="openvino"'
        with attempt(f"load {variant['label']}", remedy):
            if like is None:
                self._load()
            else:
                self.most_calls = max(1, _EVENTS_PER_LAP // brought["node_count"])
                self._load_counted()
        if self._session.get_providers()[0] != self._provider:
            raise Failure(
                f"{self._provider} is installed but could not start, and the model would run on the CPU. "
                "Check its drivers and libraries, and its options in `config`."
            )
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
        self._session = ort.InferenceSession(model, self._options, [(self._provider, self._provider_options)])
        self.compile_ms = elapsed_ms(started)

    def _load_counted(self) -> None:
        # A CUDA kernel's event would otherwise end when it is launched.
        os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
        options, scratch = self._options, Path(tempfile.mkdtemp(dir=self._variant["folder"]))
        options.enable_profiling, options.profile_file_prefix = True, f"{scratch}-profile"
        try:
            # A provider that compiles its nodes cannot save them. Its kernels then have no edges.
            with suppress(Exception):
                if self._variant["first"]:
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
        self._values = values

    def outputs(self) -> dict[str, Array]:
        return {name: values for name, values in zip(self._names, self._results) if isinstance(values, np.ndarray)}

    def describe(self) -> Json:
        options, notes = self._options, []
        if self._variant.get("precision") in ("fp16", "bf16"):
            message = "ONNX Runtime runs a model in the precision of its file. Convert the file to change it."
            notes.append(note("ignored_option", message))
        return {
            "settings": {
                "devices": [settings.device_of(self._provider)],
                "streams": self._streams,
                # Each caller computes too, beside the pool that all of them share.
                "threads": (options.intra_op_num_threads or hardware.physical_cores()) + self._streams - 1,
                "requests": self.requests,
            },
            "environment": {
                "runtime_version": settings.VERSION,
                "device_name": settings.device_name(self._provider),
                "properties": {
                    "providers": ",".join(self._session.get_providers()),
                    "graph_optimization_level": options.graph_optimization_level.name,
                    "execution_mode": options.execution_mode.name,
                    "intra_op_num_threads": str(options.intra_op_num_threads),
                    **self._session.get_provider_options().get(self._provider, {}),
                },
            },
            "notes": notes,
        }

    def graph(self) -> Json | None:
        return {"tensors": self._tensors}

    def overlap(self, done: Callable[[Sequence[Sequence[float]]], bool]) -> list[list[float]]:
        return overlap_on_threads(self._run, self.requests, done)

    def end_lap(self, calls: int) -> None:
        start = self._laps[-1].stop if self._laps else 0
        self._laps.append(range(start, start + calls))

    def kernels(self, laps: Sequence[int]) -> list[Json]:
        profile = Path(self._session.end_profiling())
        try:
            recorded = json.loads(profile.read_text(encoding="utf-8", errors="replace"), strict=False)
        except ValueError:
            raise Failure(
                f"ONNX Runtime's profile is unreadable. Check that the disk of {profile.parent} is not full."
            ) from None
        profile.unlink()
        kernels, self._tensors = events.read_kernels(
            recorded, [n for lap in laps for n in self._laps[lap]], self._edges
        )
        if self._provider != settings.CPU:
            for kernel in kernels:
                if kernel["device"] == settings.device_of(self._provider):
                    kernel["device"] = self._variant["device"]
        return kernels


def open_session(variant: Json, like: Json | None) -> Session:
    return _Loaded(variant, like)
