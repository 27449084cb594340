"""The measuring loops."""

from __future__ import annotations

import gc
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..runtimes.session import Session
from ..shared.measurements import Turn

_WINDOW_S = 0.02
# Two windows in a row that are no faster end the warm-up, or one of this length.
_LONG_WINDOW_S = 0.1
_WARMUP_CAP_S = 3.0
# A window that beats all earlier ones by this much shows that the model is still getting faster.
_STILL_FALLING = 0.97
# Up to this latency, caches that another process emptied slow the first call of a turn noticeably.
COLD_MATTERS_MS = 50.0
# A counted interval that is this much slower than the usual call was disturbed.
_DISTURBED = 1.1


def time_calls(
    session: Session, seconds: float, least: int = 1, instead: Callable[[], object] | None = None
) -> list[float]:
    """The wall time of each call in milliseconds, for at least `seconds` and `least` calls."""
    call, prepare, most, clock = instead or session.call, session.prepare, session.most_calls, time.perf_counter
    latencies: list[float] = []
    gc.disable()
    try:
        end = clock() + seconds
        while True:
            if prepare:
                prepare()
            started = clock()
            call()
            finished = clock()
            latencies.append((finished - started) * 1e3)
            if (finished >= end and len(latencies) >= least) or len(latencies) >= most:
                return latencies
    finally:
        gc.enable()


class WarmUp(NamedTuple):
    calls: int
    # Of the last window.
    latency_ms: float
    # Whether the calls were still getting faster when the time was up.
    falling: bool


def warm_up(
    window: Callable[[float], list[float]], steady_ms: float | None, clock: Callable[[], float] = time.perf_counter
) -> WarmUp:
    """Run windows of calls until they stop getting faster, or reach the latency of an earlier process."""
    medians: list[float] = []
    calls, started = 0, clock()
    last_gain, level = started, 0
    while True:
        latencies = window(_WINDOW_S)
        calls += len(latencies)
        medians.append(statistics.median(latencies))
        if medians[-1] < _STILL_FALLING * min(medians[:-1], default=math.inf):
            last_gain, level = clock(), 0
        else:
            level += 1
        is_warm = level >= 2 or clock() - last_gain > _LONG_WINDOW_S or _STILL_FALLING * medians[-1] < (steady_ms or 0)
        if is_warm or clock() - started > _WARMUP_CAP_S:
            return WarmUp(calls, medians[-1], not is_warm and not level and len(medians) > 1)


def serial_turn(session: Session, seconds: float, latency_ms: float) -> Turn:
    quick = latency_ms < COLD_MATTERS_MS
    if quick:
        time_calls(session, 0)
    latencies = time_calls(session, seconds, 2 if quick else 1)
    return {
        "latency_ms": latencies,
        "calls_per_s": len(latencies) / sum(latencies) * 1e3,
        "seconds": sum(latencies) / 1e3,
    }


def overlapped_turn(session: Session, seconds: float) -> Turn:
    """A turn with all requests in flight. Filling and draining the device are left out."""
    end = time.perf_counter() + seconds

    def done(starts: Sequence[Sequence[float]]) -> bool:
        return time.perf_counter() >= end and all(len(times) > 3 for times in starts)

    cycles = [[(b - a) * 1e3 for a, b in zip(times[1:], times[2:])] for times in session.overlap(done)]
    return {
        "latency_ms": [latency for request in cycles for latency in request],
        # Little's law, request by request: unlike a count of finished calls, it is exact in a short turn.
        "calls_per_s": sum(len(request) / sum(request) for request in cycles) * 1e3,
        "seconds": statistics.fmean(map(sum, cycles)) / 1e3,
    }


def undisturbed(intervals: Sequence[Sequence[float]]) -> list[int]:
    """The numbers of the intervals to keep. Counters give means, which one stall would spoil."""
    usual_ms = statistics.median(latency for calls in intervals for latency in calls)
    means = [statistics.fmean(calls) for calls in intervals]
    limit = max(_DISTURBED * usual_ms, min(means))
    return [number for number, mean in enumerate(means) if mean <= limit]
