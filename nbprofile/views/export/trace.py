"""A trace in Chrome's format, for Perfetto and chrome://tracing: a process per run, and a track per device."""

import json
from collections.abc import Iterator
from typing import Any

from ...analysis.summary import total_ms
from ...version import VERSION
from ...worker.shared.json_types import Json
from ..data import Data, Labelled

_LAID_OUT = "positions laid out from durations, not measured"
_DETAILS = ("op", "kernel", "device", "precision", "time_ms", "host_ms", "calls", "phase", "sources")


def _events(run: Labelled, pid: int) -> Iterator[Json]:
    def about(what: str, tid: int, **args: Any) -> Json:
        return {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": args}

    yield about("process_name", 0, name=f"{run.label} ({_LAID_OUT})")
    yield about("process_sort_index", 0, sort_index=pid)
    tracks: dict[str | None, int] = {}
    # Viewers count in nanoseconds. Sums of floats would let neighbours overlap, which they show as nesting.
    start_ns = 0
    for kernel in (kernel for kernel in run.record["kernels"] if kernel["time_ms"] is not None):
        if kernel["device"] not in tracks:
            tracks[kernel["device"]] = tid = 1000 * pid + len(tracks)
            yield about("thread_name", tid, name=kernel["device"] or "unknown device")
        duration_ns = round(total_ms(kernel) * 1e6)
        yield {
            "ph": "X",
            "name": kernel["layer"],
            "cat": "layer",
            "pid": pid,
            "tid": tracks[kernel["device"]],
            "ts": start_ns / 1e3,
            "dur": duration_ns / 1e3,
            "args": {key: value for key in _DETAILS if (value := kernel.get(key)) is not None},
        }
        start_ns += duration_ns


def trace(result: Data) -> str:
    content = {
        # First, since the importers tell a file by its beginning.
        "otherData": {"exported_by": f"nbprofile {VERSION}", "note": f"Mean times per layer; {_LAID_OUT}."},
        "displayTimeUnit": "ms",
        "traceEvents": [event for pid, run in enumerate(result.labelled, 1) for event in _events(run, pid)],
    }
    return json.dumps(content, separators=(",", ":"), allow_nan=False)
