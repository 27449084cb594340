"""Marks each module's calls in PyTorch's profiler, and records events with it."""

from __future__ import annotations

import functools
import re
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from .naming import Scope, is_layer

MODULE, FUNCTION = "nbprofile module ", "nbprofile function "
# The span of a transfer is named by this, its op, a space and its tensor.
TRANSFER = "nbprofile transfer "
# It stands for work on a GPU that the profiler did not record.
LOST = "nbprofile lost kernel"
_LIBRARY_CALL = re.compile(r"(cuda|cu|hip)[A-Z]")
_LAUNCH = re.compile(r"LaunchKernel|LaunchCooperativeKernel|GraphLaunch|Memcpy")
# The profiler takes memory for several hundred events at a time, which every turn should pay for.
_PROBE_TURNS, _PROBE_CALLS = 7, 64
# The public one costs ten times as much.
span = getattr(torch._C._profiler, "_RecordFunctionFast", torch.profiler.record_function)


class Event(NamedTuple):
    name: str
    start_ns: int
    end_ns: int
    thread: int
    # What autograd numbers a forward operation and its backward by.
    sequence: int = -1
    # A host event's id; for work on a device, that of the event that launched it.
    correlation: int = 0
    device: str | None = None
    # A mark of the user's or of a library, and no operation.
    is_mark: bool = False
    # Of a backward node: the thread that made it, since each thread numbers its own.
    maker: int = 0

    @property
    def time_ns(self) -> int:
        return self.end_ns - self.start_ns


class Scopes:
    """The modules that have spans."""

    def __init__(self) -> None:
        self.all: list[Scope] = []
        self.names: dict[int, str] = {}

    def add(self, scope: Scope) -> str:
        """Returns its span's name."""
        self.all.append(scope)
        return f"{MODULE}{len(self.all) - 1}"

    def of_modules(self, model: str, root: torch.nn.Module) -> dict[int, str]:
        """The span of each module, by its id."""
        return {
            id(module): self.add(Scope(model, path, kind.__name__, is_layer(f"{kind.__module__}.{kind.__name__}")))
            for path, module in root.named_modules()
            for kind in [type(module)]
        }

    def marking(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """What replaces Module.__call__. Hooks would turn PyTorch's fused transformer kernels off."""

        @functools.wraps(original)
        def call(module: Any, /, *arguments: Any, **more: Any) -> Any:
            name = None if torch.compiler.is_compiling() else self.names.get(id(module))
            if name is None:
                return original(module, *arguments, **more)
            with span(name):
                return original(module, *arguments, **more)

        return call


class Recording:
    """It begins when it is made."""

    def __init__(self, gpu: torch.device | None) -> None:
        self.gpu = gpu
        self._profile = torch.autograd.profiler.profile(use_kineto=True, use_device="cuda" if gpu else None)
        self._profile.__enter__()

    # Starting the profiler again would make the next call many times slower.
    def pause(self) -> None:
        torch.autograd._enable_record_function(False)

    def resume(self) -> None:
        torch.autograd._enable_record_function(True)

    def stop(self) -> Recording:
        self.resume()
        # As it ends, the profiler waits for the current GPU.
        with torch.cuda.device(self.gpu) if self.gpu else nullcontext():
            self._profile.__exit__(None, None, None)
        return self

    def events(self) -> list[Event]:
        return read_events(self._profile.kineto_results.events(), self.gpu and str(self.gpu))


def read_events(recorded: Iterable[Any], gpu: str | None) -> list[Event]:
    """Kineto's events, and a LOST one for each operation whose work on the GPU is not all among them."""
    found, launched, seen, watched_until_ns = [], {}, set(), 0
    for raw in recorded:
        times, linked = (raw.start_ns(), raw.start_ns() + raw.duration_ns()), raw.linked_correlation_id()
        if raw.device_type() != torch.autograd.DeviceType.CPU:
            # A mark is repeated on the device, around its kernels.
            if not raw.is_user_annotation():
                seen.add(raw.correlation_id())
                found.append(Event(raw.name(), *times, 0, -1, linked, f"cuda:{raw.device_index()}"))
        elif _LIBRARY_CALL.match(raw.name()):
            # It lies within the operation that it is linked to, and its id is of another series.
            launched.update({raw.correlation_id(): linked} if _LAUNCH.search(raw.name()) else {})
            watched_until_ns = max(watched_until_ns, times[1])
        elif not linked:
            about = raw.start_thread_id(), raw.sequence_nr(), raw.correlation_id()
            found.append(Event(raw.name(), *times, *about, None, raw.is_user_annotation(), raw.fwd_thread_id()))
    if not gpu:
        return found
    lost = [operation for launch, operation in launched.items() if launch not in seen]
    # A recording ends with a call that waits for the GPU. With its buffers full, CUPTI drops calls and kernels alike.
    operations = (event for event in found if event.name.startswith("aten::"))
    lost += [event.correlation for event in operations if event.start_ns > watched_until_ns]
    return found + [Event(LOST, 0, 0, 0, -1, operation, gpu) for operation in lost]


def event_cost_ms() -> float:
    """What the profiler adds for each event, from turns of a tiny layer with it and without. It must be idle."""
    values = torch.zeros(2, 2, device="cpu")

    def turn_ms() -> float:
        started = time.perf_counter()
        for _ in range(_PROBE_CALLS):
            torch.nn.functional.linear(values, values).relu()
        return (time.perf_counter() - started) * 1e3

    added_ms, recording = [], Recording(None)
    try:
        for _ in range(_PROBE_TURNS):
            recording.pause()
            plain_ms = turn_ms()
            recording.resume()
            added_ms.append(turn_ms() - plain_ms)
    finally:
        recording.stop()
    return max(0.0, statistics.median(added_ms)) * _PROBE_TURNS / len(recording.events())
