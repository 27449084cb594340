"""Sorts the profiler's events into operators, labels and work on a GPU, and finds the work that it lost."""

from __future__ import annotations

import math
import re
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Union

# A process and one of its threads.
Thread = tuple[Union[int, str], Union[int, str]]
# An event's start and duration in microseconds, and its name. Then the number of the node of autograd that it made or
# ran, or -1; and for a backward node, PyTorch's number of the thread that made it. Large traces need plain tuples.
Interval = tuple[float, float, str, int, int]
# When and where the host called the GPU's library.
Launch = tuple[float, Thread]

OPERATOR, LABEL, LIBRARY_CALL, KERNEL, OVERHEAD = "cpu_op", "user_annotation", "cuda_runtime", "kernel", "overhead"
BACKWARD = "autograd::engine::evaluate_function: "
_OPERATORS = {OPERATOR, "Operator", "operator"}
_LIBRARY_CALLS = {LIBRARY_CALL, "cuda_driver", "Runtime", "runtime", "xpu_runtime"}
COPIES, FILLS = {"gpu_memcpy", "Memcpy"}, {"gpu_memset", "Memset"}
_ON_DEVICE = {KERNEL, "Kernel", *COPIES, *FILLS}
_LAUNCH = re.compile(r"LaunchKernel|LaunchCooperativeKernel|GraphLaunch")
# What the GPU's profiler records of its own work. The first delays the host.
OVERHEADS = (
    "Activity Buffer Request",
    "Command Buffer Full",
    "Runtime Triggered Module Loading",
    "Lazy Function Loading",
)


class Details(NamedTuple):
    # It ties work on a GPU to the call that launched it.
    correlation: int | None = None
    device: int | None = None
    stream: int | None = None
    sequence: int = -1
    forward_thread: int = 0


class TraceEvent(NamedTuple):
    """An event in Chrome's trace format. Any object with these attributes will do."""

    cat: str
    name: str
    ts: float
    dur: float
    tid: int | str
    args: Details | None = None
    pid: int | str = 0
    ph: str = "X"


class DeviceWork(NamedTuple):
    """A kernel, a copy or a fill."""

    start_us: float
    duration_us: float
    name: str
    category: str
    correlation: int | None
    device: int
    stream: int | None


def stream_name(work: DeviceWork) -> str:
    """Its track in a timeline."""
    return f"cuda:{work.device}" if work.stream is None else f"cuda:{work.device} stream {work.stream}"


class Trace:
    def __init__(self, events: Iterable[TraceEvent]) -> None:
        self.operators: dict[Thread, list[Interval]] = defaultdict(list)
        # What the user or a library marked with record_function.
        self.labels: dict[Thread, list[Interval]] = defaultdict(list)
        self.launches: dict[int | None, Launch] = {}
        self.device_work: list[DeviceWork] = []
        # The start and duration of each time that the profiler held the host up.
        self.stalls: list[tuple[float, float]] = []
        # The launches of kernels and of copies, and the moments at which a CUDA graph's capture begins or ends.
        self._kernel_launches: set[int | None] = set()
        self._copy_launches: set[int | None] = set()
        self._captures = [(-math.inf, False)]
        threads: dict[Thread, Thread] = {}
        no_details = Details()
        for event in events:
            # An operator that was still running at the end has a duration of -1.
            if event.ph != "X" or event.dur < 0:
                continue
            category, args = event.cat, event.args or no_details
            if category in _OPERATORS or category == LABEL or event.pid == "CPU functions":
                interval = (event.ts, event.dur, sys.intern(event.name), args.sequence, args.forward_thread)
                (self.labels if category == LABEL else self.operators)[event.pid, event.tid].append(interval)
            elif category in _LIBRARY_CALLS and args.correlation is not None:
                thread = (event.pid, event.tid)
                self.launches[args.correlation] = (event.ts, threads.setdefault(thread, thread))
                if _LAUNCH.search(event.name):
                    self._kernel_launches.add(args.correlation)
                elif "Memcpy" in event.name:
                    self._copy_launches.add(args.correlation)
                elif "StreamBeginCapture" in event.name or "StreamEndCapture" in event.name:
                    self._captures.append((event.ts, "Begin" in event.name))
            elif category in _ON_DEVICE:
                names, place = (sys.intern(event.name), sys.intern(category)), (args.device or 0, args.stream)
                self.device_work.append(DeviceWork(event.ts, event.dur, *names, args.correlation, *place))
            elif event.name == OVERHEADS[0]:
                self.stalls.append((event.ts, event.dur))
        self._captures.sort()

    def all_operators(self) -> Iterator[Interval]:
        return (interval for intervals in self.operators.values() for interval in intervals)

    def lost_launches(self, with_copies: bool) -> Iterator[Launch]:
        """The launches whose work on the GPU the profiler did not record."""
        expected = self._kernel_launches | self._copy_launches if with_copies else self._kernel_launches
        for correlation in expected - {work.correlation for work in self.device_work}:
            launch = self.launches[correlation]
            # While a graph is captured, a launch runs nothing.
            if not self._captures[bisect_right(self._captures, (launch[0], True)) - 1][1]:
                yield launch

    def watched_until_us(self) -> float:
        """When the GPU's library was last seen called. With its buffers full, CUPTI drops calls and kernels alike."""
        return max((moment_us for moment_us, _ in self.launches.values()), default=-math.inf)
