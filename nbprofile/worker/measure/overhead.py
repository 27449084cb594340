"""Takes a profiler's own cost out of the kernel times that it reports.

A profiler adds some microseconds to each event that it records. A kernel says in `events` how many of those its
`time_ms` holds, per call. A kernel without that key was timed by a device or by cheap counters, and is left alone.
Its `least_ms`, where known, is what it would take with no work to do.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..shared.measurements import RuntimeKernel

# An event costs more inside a real model than in a probe, whose code and data stay in the caches.
_LEAST_OF_PROBE, _MOST_OF_PROBE = 0.5, 3.0


def _net_ms(kernel: RuntimeKernel, event_cost_ms: float) -> float:
    return max(kernel.get("least_ms", 0.0), (kernel["time_ms"] or 0.0) - event_cost_ms * kernel.get("events", 0))


def _fitted_cost_ms(kernels: Sequence[RuntimeKernel], probed_ms: float, latency_ms: float) -> float:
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


def _kept_share(kernels: Sequence[RuntimeKernel], cost_ms: float, probed_ms: float, latency_ms: float) -> float:
    """The share of the kernels' work that is not the profiler's doing.

    Recording many events also empties the caches and lets idle threads fall asleep, which slows the large kernels. What
    still exceeds the latency is put down to that, up to the cost of the events themselves.
    """
    recorded = [kernel for kernel in kernels if kernel.get("events")]
    excess_ms = sum(_net_ms(kernel, cost_ms) for kernel in kernels) - latency_ms
    indirect_ms = min(excess_ms, probed_ms * sum(kernel["events"] for kernel in recorded))
    work_ms = sum(_net_ms(kernel, cost_ms) - kernel.get("least_ms", 0.0) for kernel in recorded)
    return 1 - indirect_ms / work_ms if 0 < indirect_ms < work_ms else 1.0


def remove(kernels: Sequence[RuntimeKernel], event_cost_ms: float, latency_ms: float | None) -> list[RuntimeKernel]:
    """The kernels without the profiler's cost, and without `events` and `least_ms`.

    `event_cost_ms` is a probe's estimate for one event. `latency_ms` is the time of a call without the profiler. It
    refines that estimate, and is None where it is unknown or where the kernels overlap.
    """
    timed, cost_ms, share = [kernel for kernel in kernels if kernel["time_ms"] is not None], event_cost_ms, 1.0
    if latency_ms is not None:
        cost_ms = _fitted_cost_ms(timed, event_cost_ms, latency_ms)
        share = _kept_share(timed, cost_ms, event_cost_ms, latency_ms)
    found = []
    for kernel in kernels:
        own = kernel.copy()
        least_ms = own.pop("least_ms", 0.0)
        if own.pop("events", 0) and kernel["time_ms"] is not None:
            own["time_ms"] = least_ms + share * (_net_ms(kernel, cost_ms) - least_ms)
        found.append(own)
    return found
