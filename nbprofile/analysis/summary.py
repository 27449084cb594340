"""A run's headline figures."""

import math
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..storage.fileformat import Record
from .statistics.intervals import half_width

SETTINGS = ("model", "runtime", "device", "machine", "batch", "streams", "threads", "precision")
KEYS = (
    *SETTINGS,
    *("latency_ms", "latency_low_ms", "latency_high_ms", "p90_ms", "p99_ms", "throughput"),
    *("compile_ms", "first_inference_ms", "peak_memory_mb", "layers_ms", "outside_layers_ms", "rounds", "iterations"),
    *("cpu_time_ms", "queue_ms", "exit_status"),
    *("mode", "forward_ms", "backward_ms", "optimizer_ms", "communication_ms", "scaling_efficiency"),
    *("energy_j", "accuracy", "accuracy_top5"),
)


def median(values: Iterable[float | None]) -> float:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else math.nan


def latencies(measured: dict[str, Any]) -> list[float]:
    """All timed calls of one round."""
    return [latency for turn in measured["turns"] for latency in turn["latency_ms"]]


def total_ms(kernel: Mapping[str, Any]) -> float:
    """A kernel's time within the latency: in a script, that of all its calls."""
    return float((kernel["time_ms"] or 0) * kernel.get("calls", 1))


def counted_ms(record: Record) -> float:
    """The time of the kernels that have one, which is the base of their shares. NaN if none has."""
    times = [kernel["time_ms"] for kernel in record["kernels"] if kernel["time_ms"] is not None]
    return math.fsum(times) if times else math.nan


def uncounted(record: Record) -> list[str]:
    """The layers that ran, and whose time is unknown."""
    return [kernel["layer"] for kernel in record["kernels"] if kernel["time_ms"] is None]


def trains(record: Record) -> bool:
    return any("phase" in kernel for kernel in record["kernels"])


def lacks_layers(record: Record) -> bool:
    """Whether it is an imported run whose file has only a latency. Its layers are unknown, and not absent."""
    return "imported" in record and not record["kernels"]


def _training(record: Record) -> dict[str, Any]:
    """A phase's time is that of its layers."""
    turns = [turn for measured in record["rounds"] for turn in measured["turns"] if "alone_ms" in turn]
    found: dict[str, Any] = {"mode": record["options"].get("mode", "infer")}
    if record.get("script") or "imported" in record:
        found["mode"] = "train" if any(kernel.get("phase") == "backward" for kernel in record["kernels"]) else None
    for phase in ("forward", "backward", "optimizer"):
        times = [k["time_ms"] for k in record["kernels"] if k.get("phase") == phase and k["time_ms"] is not None]
        found[f"{phase}_ms"] = math.fsum(times) if times else math.nan
    return {
        **found,
        "communication_ms": median(measured.get("communication_ms") for measured in record["rounds"]),
        "scaling_efficiency": median(turn["alone_ms"] / statistics.median(turn["latency_ms"]) for turn in turns),
    }


def summarize(record: Record) -> dict[str, Any]:
    rounds, settings = record["rounds"], record["settings"]
    per_round = [np.array(calls) for calls in map(latencies, rounds) if calls]
    calls = np.concatenate(per_round) if per_round else np.array([])
    latency, p90, p99 = map(float, np.percentile(calls, [50, 90, 99])) if per_round else [math.nan] * 3
    stated = record.get("imported", {})
    latency = stated.get("latency_ms", latency)
    # Calls within one process are not independent, so the interval comes from the processes' medians.
    spread = math.exp(half_width([math.log(np.median(values)) for values in per_round]))
    complete = bool(record["kernels"]) and not uncounted(record)
    calls_per_s = median(turn["calls_per_s"] for measured in rounds for turn in measured["turns"])
    return {
        **{key: settings[key] for key in SETTINGS},
        "latency_ms": latency,
        "latency_low_ms": latency / spread,
        "latency_high_ms": latency * spread,
        "p90_ms": p90,
        "p99_ms": p99,
        "throughput": stated.get("throughput", calls_per_s * (settings["batch"] or math.nan)),
        **{
            key: stated.get(key, median(measured[key] for measured in rounds))
            for key in ("compile_ms", "first_inference_ms", "peak_memory_mb")
        },
        "layers_ms": counted_ms(record) if complete else math.nan,
        "outside_layers_ms": latency - (math.fsum(map(total_ms, record["kernels"])) if complete else math.nan),
        "rounds": len(rounds) or math.nan,
        "iterations": len(calls) or stated.get("iterations", math.nan),
        "cpu_time_ms": median(measured.get("cpu_time_ms") for measured in rounds),
        "queue_ms": record["environment"].get("queue_ms", math.nan),
        # A script that fails gives an error, and no run.
        "exit_status": 0 if "output" in record["environment"] else None,
        **_training(record),
        "energy_j": median(measured.get("energy_j") for measured in rounds),
        **{key: median([record.get("answers", {}).get(key)]) for key in ("accuracy", "accuracy_top5")},
    }
