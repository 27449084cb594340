"""Measures what a device can do at best, with two one-layer models and the run's own settings."""

from __future__ import annotations

from types import ModuleType

from ..runtimes.session import Counting
from ..shared.json_types import Json
from ..system.hardware import available_bytes
from . import overhead, timing

_KEPT_OPTIONS = ("runtime", "device", "precision", "hint", "streams", "threads", "seed", "folder")
# A probe starts small, for the sake of slow devices, and grows until a call takes about this long.
_TARGET_MS = 25.0
_FIRST_ROWS = 32
_SECONDS = 0.15


def _best(runtime: ModuleType, spec: Json, like: Json, rows: int, seconds: float) -> tuple[float, str]:
    """The least time of the probe's one real kernel, and its precision."""
    session = runtime.open_session({**spec, "shapes": [rows, spec["width"]], "first": False}, Counting(like))
    session.read_counters(len(timing.time_calls(session, 0)))
    calls_ms = timing.time_calls(session, seconds, 2)
    session.read_counters(len(calls_ms))
    kernel = max((kernel for kernel in session.kernels([1]) if not kernel["inserted"]), key=lambda k: k["time_ms"])
    if "events" in kernel:
        (kernel,) = overhead.remove([kernel], session.figures()["event_cost_ms"], None)
    # The counter leaves out transfers, and the fastest call leaves out noise.
    return max(1e-3, min(kernel["time_ms"], *calls_ms)), kernel["precision"]


def _grown(runtime: ModuleType, variant: Json, like: Json, probe: Json, most_rows: int) -> tuple[float, str]:
    """Rows per second, and the precision."""
    spec = {**{key: variant[key] for key in _KEPT_OPTIONS if key in variant}, **probe}
    time_ms, precision = _best(runtime, spec, like, _FIRST_ROWS, 0)
    rows = min(most_rows, int(_TARGET_MS / time_ms) * _FIRST_ROWS)
    if rows <= _FIRST_ROWS:
        return _FIRST_ROWS / time_ms * 1e3, precision
    time_ms, precision = _best(runtime, spec, like, rows, _SECONDS)
    return rows / time_ms * 1e3, precision


def measure_peaks(runtime: ModuleType, variant: Json, like: Json) -> Json:
    if not variant["probes"]:
        return dict(runtime.measure_peaks(variant)) if hasattr(runtime, "measure_peaks") else {}
    if hasattr(runtime, "can_probe") and not runtime.can_probe(variant):
        return {}
    width = variant["probes"]["compute"]["width"]
    # The largest copy moves 128 MB, which outgrows most caches.
    most_rows = min(32768, available_bytes() // (64 * width))
    rows_per_s, precision = _grown(runtime, variant, like, variant["probes"]["compute"], most_rows // 4)
    copied_per_s, copied_as = _grown(runtime, variant, like, variant["probes"]["memory"], most_rows)
    return {
        "gflops_per_s": rows_per_s * 2 * width**2 / 1e9,
        "gb_per_s": copied_per_s * 2 * width * (2 if copied_as in ("fp16", "bf16") else 4) / 1e9,
        "precision": precision,
    }
