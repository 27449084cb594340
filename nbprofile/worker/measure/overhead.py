"""Takes a profiler's own cost out of the kernel times that it reports.

A profiler adds some microseconds to each event that it records. A kernel says in `events` how many of those its
`time_ms` holds, per call. A kernel without that key was timed by a device or by cheap counters, and is left alone.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..shared.json_types import Json

# An event costs more inside a real model than in a probe, whose code and data stay in the caches.
_LEAST_OF_PROBE, _MOST_OF_PROBE = 0.5, 3.0


def _net_ms(kernel: Json, event_cost_ms: float) -> float:
    return float(max(0.0, kernel["time_ms"] - event_cost_ms * kernel.get("events", 0)))


def _fitted_cost_ms(kernels: Sequence[Json], probed_ms: float, latency_ms: float) -> float:
    """The cost per event at which the kernels take no longer than a call without the profiler does.

    The probe bounds it, so that a difference between two processes cannot pass for the profiler's cost.
    """
    low, high = _LEAST_OF_PROBE * probed_ms, _MOST_OF_PROBE * probed_ms
    for _ in range(20):
        middle = (low + high) / 2
        if sum(_net_ms(kernel, middle) for kernel in kernels) > latency_ms:
            low = middle
        else:
            high = middle
    return high


def remove(kernels: Sequence[Json], event_cost_ms: float, latency_ms: float | None) -> list[Json]:
    """The kernels without the profiler's cost, and without `events`.

    `event_cost_ms` is a probe's estimate for one event. `latency_ms` is the time of a call without the profiler. It
    refines that estimate, and is None where it is unknown or where the kernels overlap.
    """
    timed = [kernel for kernel in kernels if kernel["time_ms"] is not None]
    if latency_ms is not None:
        event_cost_ms = _fitted_cost_ms(timed, event_cost_ms, latency_ms)
    return [
        {
            **{key: value for key, value in kernel.items() if key != "events"},
            "time_ms": None if kernel["time_ms"] is None else _net_ms(kernel, event_cost_ms),
        }
        for kernel in kernels
    ]
