"""Marks each module's calls in PyTorch's profiler, and records events with it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from .naming import Scope, is_layer

MODULE, FUNCTION = "nbprofile module ", "nbprofile function "
_LIBRARY_CALL = re.compile(r"(cuda|cu|hip)[A-Z]")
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
        self._gpu, self.is_complete = gpu, True
        self._profile = torch.autograd.profiler.profile(use_kineto=True, use_device="cuda" if gpu else None)
        self._profile.__enter__()

    def stop(self) -> Recording:
        # As it ends, the profiler waits for the current GPU.
        with torch.cuda.device(self._gpu) if self._gpu else nullcontext():
            self._profile.__exit__(None, None, None)
        return self

    def events(self) -> list[Event]:
        """It also finds out whether every kernel that was launched has its event. Some versions of CUPTI drop some."""
        found, launched, seen = [], set(), set()
        for raw in self._profile.kineto_results.events():
            times, linked = (raw.start_ns(), raw.start_ns() + raw.duration_ns()), raw.linked_correlation_id()
            if raw.device_type() != torch.autograd.DeviceType.CPU:
                # A mark is repeated on the device, around its kernels.
                if not raw.is_user_annotation():
                    seen.add(raw.correlation_id())
                    found.append(Event(raw.name(), *times, 0, -1, linked, f"cuda:{raw.device_index()}"))
            elif _LIBRARY_CALL.match(raw.name()):
                # It lies within the operation that it is linked to, and its id is of another series.
                launched.update([raw.correlation_id()] if "LaunchKernel" in raw.name() else [])
            elif not linked:
                about = raw.start_thread_id(), raw.sequence_nr(), raw.correlation_id()
                found.append(Event(raw.name(), *times, *about, None, raw.is_user_annotation(), raw.fwd_thread_id()))
        self.is_complete = launched <= seen
        return found
