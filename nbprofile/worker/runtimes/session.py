"""What the measuring loop needs from a runtime."""

from __future__ import annotations

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ..inputs.feed import Array, Feed
from ..shared.json_types import Json


class Session(ABC):
    """A model, compiled for a device and bound to its first batch of inputs."""

    feed: Feed
    compile_ms: float
    # Runs one inference and returns when its outputs can be read.
    call: Callable[[], object]
    # Runs before each call, off the clock.
    prepare: Callable[[], object] | None = None
    # How many calls are in flight at once.
    requests = 1
    # How many processes do each call together; the others' ids; and a call of this one by itself.
    replicas = 1
    helpers: Sequence[int] = ()
    call_alone: Callable[[], object] | None = None
    # Whether laps can go on after `kernels`.
    counts_again = True
    # Where counters take memory for each call, a lap makes no more calls than this.
    most_calls = sys.maxsize

    @abstractmethod
    def bind(self, values: dict[str, Array]) -> None:
        """Make these the inputs of the following calls."""

    @abstractmethod
    def outputs(self) -> dict[str, Array]:
        """The outputs of the last call."""

    @abstractmethod
    def describe(self) -> Json:
        """`settings` (device, streams, threads), `environment` and `notes`."""

    def graph(self) -> Json | None:
        """After `kernels`: the model's own layers, or only their tensors where the request brought the layers."""
        return None

    def figures(self) -> Json:
        """After `kernels`: what else the counters tell about one call, and any `notes` on them.

        Where kernels have `events`, it gives `event_cost_ms`, which overhead.py takes out of their times.
        `peak_precision` is the precision to measure the device's peaks in, where it is not the one asked for.
        """
        return {}

    def has_room(self) -> bool:
        """Whether the device's own memory would hold another variant like this one."""
        return True

    def overlap(self, done: Callable[[Sequence[Sequence[float]]], bool]) -> list[list[float]]:
        """Keep all requests busy until `done(starts)`. `starts` holds the times at which each one was started."""
        raise NotImplementedError

    @abstractmethod
    def read_counters(self, calls: int) -> None:
        """With counters on: `calls` were made since the last lap ended."""

    @abstractmethod
    def kernels(self, laps: Sequence[int]) -> list[Json]:
        """With counters on: each executed kernel in order, with its time for one call during the given laps.

        A kernel has `name`, `op`, `kernel`, `device`, `precision`, `time_ms` and `host_ms`; `origins`, the names that
        tie it to the model's layers; `inserted`, if the runtime added it; and `reads`, the positions of its producers.
        """


def elapsed_ms(started: float) -> float:
    return (time.perf_counter() - started) * 1e3


def overlap_on_threads(
    call: Callable[[], object], requests: int, done: Callable[[Sequence[Sequence[float]]], bool]
) -> list[list[float]]:
    """`Session.overlap` for a runtime whose calls block."""
    starts: list[list[float]] = [[] for _ in range(requests)]
    stopped = False

    def keep_busy(times: list[float]) -> None:
        nonlocal stopped
        try:
            while not stopped and not done(starts):
                times.append(time.perf_counter())
                call()
        finally:
            stopped = True

    with ThreadPoolExecutor(requests) as pool:
        list(pool.map(keep_busy, starts))
    return starts
