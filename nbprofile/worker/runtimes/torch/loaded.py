"""A module, ready to be timed."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

import torch

from ...inputs.feed import Array
from ...inputs.shapes import Port
from ...protocol import note
from ...shared.json_types import Json
from ..session import Session, elapsed_ms
from . import exported, settings, source, tracing
from .naming import HEAVY_OPS
from .ranks import Ranks
from .rows import Rows, remarks
from .spans import Event, Recording, Scopes, event_cost_ms, span
from .steps import Step

# The first inference and the warm-up.
_UNRECORDED_LAPS = 2
# Events are read in Python, which bounds a lap. A small model needs more calls to get over the profiler's start.
_EVENTS_PER_LAP, _FIRST_LAP_CALLS, _LONGEST_LAP_CALLS = 4000, 10, 200


class _Loaded(Session):
    def __init__(self, variant: Json, counted: bool) -> None:
        self._variant, self._places = variant, settings.places(variant["device"])
        self.replicas, self._on_cuda = len(self._places), self._places[0].type == "cuda"
        started = time.perf_counter()
        if self.replicas > 1:
            ranks = Ranks(variant, self._places)
            self._step, self.call, self.helpers = ranks.step, ranks.run, ranks.pids
            self.call_alone = partial(self._step.run, self._step.model)
        else:
            self._step = Step(variant, self._places[0], 1)
            self.call = self._step.run
        self.feed, self.compile_ms = self._step.feed, elapsed_ms(started)
        self.prepare = self._step.restore
        if counted:
            self._count()

    def _count(self) -> None:
        model, scopes = self._step.model, Scopes()
        self._scopes = scopes
        self._graph: Json | None = None
        self._precisions: dict[str, str] = {}
        self._laps: list[list[Event]] = []
        self._recording: Recording | None = None
        self.prepare, self.most_calls = self._record, _FIRST_LAP_CALLS
        scopes.names = scopes.of_modules("", model)
        if self._variant["format"] == "pt2":
            scopes.names = {id(model): scopes.names[id(model)]}
            exported.mark_modules(model, lambda scope: partial(span, scopes.add(scope)))
        torch.nn.Module.__call__ = scopes.marking(torch.nn.Module.__call__)

    def _record(self) -> None:
        self._step.restore()
        if self._recording is None and len(self._laps) >= _UNRECORDED_LAPS:
            self._recording = Recording(self._step.place if self._on_cuda else None)

    def bind(self, values: dict[str, Array]) -> None:
        self._step.bind(values)

    def outputs(self) -> dict[str, Array]:
        found = ((name, tensor.detach().cpu()) for name, tensor in tracing.tensors_in(self._step.result))
        return {name: (tensor.float() if tensor.is_floating_point() else tensor).numpy() for name, tensor in found}

    def describe(self) -> Json:
        ignored = [
            name
            for name, usual in (("streams", 1), ("requests", 1), ("hint", "latency"))
            if self._variant.get(name, usual) != usual
        ]
        return {
            "settings": {
                "devices": list(dict.fromkeys(map(settings.label, self._places))),
                "streams": 1,
                "threads": torch.get_num_threads() * self.replicas,
                "requests": 1,
            },
            "environment": {
                "runtime_version": settings.VERSION,
                "device_name": f"{self.replicas} × " * (self.replicas > 1) + settings.device_name(self._places[0]),
                "properties": {key: str(value) for key, value in self._step.config.items()},
                **({"includes_transfers": self._step.transfers} if self._on_cuda else {}),
            },
            "notes": self._step.source.notes
            + [
                note("ignored_option", f"PyTorch runs one call at a time, so `{name}` was ignored. Raise `batch`.")
                for name in ignored
            ],
        }

    def has_room(self) -> bool:
        return not self._on_cuda or bool(torch.cuda.mem_get_info()[0] > 4 * torch.cuda.max_memory_reserved() + 2**31)

    def read_counters(self, calls: int) -> None:
        # Kept, the profiler's results would lie where tensors were, and every later call would touch fresh memory.
        recording, self._recording = self._recording, None
        self._laps.append(recording.stop().events() if recording else [])
        if self._laps[-1]:
            fitting = _EVENTS_PER_LAP * calls // len(self._laps[-1])
            self.most_calls = min(_LONGEST_LAP_CALLS, max(_FIRST_LAP_CALLS, fitting))

    def kernels(self, laps: Sequence[int]) -> list[Json]:
        rows, step = Rows(self._scopes.all), self._step
        for lap in laps:
            rows.add(self._laps[lap])
        self._laps = [[] for _ in self._laps]
        if traces := self._variant["first"] and self._graph is None:
            forward = partial(step.forward, step.model)
            self._graph, self._precisions = tracing.trace(forward, step.inputs, step.model, self._scopes, rows.whole)
        kernels = rows.kernels("", settings.label(step.place), step.trains, self._precisions)
        if traces and self._graph:
            tracing.link(kernels, self._graph)
        heavy = Counter(kernel["precision"] for kernel in kernels if kernel["shared_op"] in HEAVY_OPS)
        self._figures: Json = {
            "notes": remarks(kernels),
            "peak_precision": max(heavy, key=heavy.__getitem__, default=None),
        }
        if step.module is not step.model:
            self._figures["communication_ms"] = rows.communication_ns / rows.calls[""] / 1e6
        if not self._on_cuda:
            self._figures["event_cost_ms"] = event_cost_ms()
        return kernels

    def figures(self) -> Json:
        return self._figures

    def graph(self) -> Json | None:
        return self._graph


def open_session(variant: Json, like: Json | None) -> Session:
    return _Loaded(variant, counted=like is not None)


def ports(variant: Json) -> list[Port]:
    return source.read(variant, torch.device("cpu")).ports
