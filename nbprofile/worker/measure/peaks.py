"""Measures what a device can do at best, with two one-layer models and the run's own settings."""

from __future__ import annotations

from typing import cast

from ..protocol import Failure
from ..runtimes import Backend
from ..runtimes.session import Counting
from ..shared.measurements import Peaks
from ..shared.messages import Variant
from ..shared.workloads import INFER
from ..system.hardware import available_bytes
from . import overhead, timing

_KEPT_OPTIONS = ("runtime", "device", "precision", "hint", "streams", "threads", "seed", "folder")
# A probe starts small, for the sake of slow devices, and grows until a call takes about this long.
_TARGET_MS = 25.0
_FIRST_ROWS = 32
_SECONDS = 0.15


def _best(backend: Backend, probe: Variant, counting: Counting, rows: int, seconds: float) -> tuple[float, str | None]:
    """The least time of the probe's one real kernel, and its precision."""
    session = backend.open_session({**probe, "shapes": [rows, probe["width"]]}, counting)
    session.read_counters(len(timing.time_calls(session, 0)))
    calls_ms = timing.time_calls(session, seconds, 2)
    session.read_counters(len(calls_ms))
    kernel = max((each for each in session.kernels([1]) if not each["inserted"]), key=lambda k: k["time_ms"] or 0)
    if "events" in kernel:
        (kernel,) = overhead.remove([kernel], session.figures()["event_cost_ms"], None)
    if kernel["time_ms"] is None:
        raise Failure("The runtime does not time the probe's kernel.")
    # The counter leaves out transfers, and the fastest call leaves out noise.
    return max(1e-3, min(kernel["time_ms"], *calls_ms)), kernel["precision"]


def _rate(
    backend: Backend, variant: Variant, counting: Counting, kind: str, most_rows: int
) -> tuple[float, str | None]:
    """The rows per second of the probe of this kind, and its precision."""
    kept = cast(Variant, {key: value for key, value in variant.items() if key in _KEPT_OPTIONS})
    probe: Variant = {**kept, **variant["probes"][kind], "workload": INFER.name, "first": False}
    time_ms, precision = _best(backend, probe, counting, _FIRST_ROWS, 0)
    rows = min(most_rows, int(_TARGET_MS / time_ms) * _FIRST_ROWS)
    if rows <= _FIRST_ROWS:
        return _FIRST_ROWS / time_ms * 1e3, precision
    time_ms, precision = _best(backend, probe, counting, rows, _SECONDS)
    return rows / time_ms * 1e3, precision


def measure_peaks(backend: Backend, variant: Variant, counting: Counting) -> Peaks | None:
    if not variant["probes"]:
        return backend.measure_peaks(variant) or None
    if not backend.can_probe(variant):
        return None
    width = variant["probes"]["compute"]["width"]
    # The largest copy moves 128 MB, which outgrows most caches.
    most_rows = min(32768, available_bytes() // (64 * width))
    rows_per_s, precision = _rate(backend, variant, counting, "compute", most_rows // 4)
    copied_per_s, copied_as = _rate(backend, variant, counting, "memory", most_rows)
    return {
        "gflops_per_s": rows_per_s * 2 * width**2 / 1e9,
        "gb_per_s": copied_per_s * 2 * width * (2 if copied_as in ("fp16", "bf16") else 4) / 1e9,
        "precision": precision,
    }
