"""What to change in a run, or to know about it. A rule is a function in RULES."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..record.fileformat import Record
from .phrases import count, listing, ms, percent

Json = Mapping[str, Any]

# Other work counts from a quarter of a core on, and on a large machine from this share of its cores.
_BUSY_CORES, _BUSY_SHARE = 0.25, 0.05
_WIDE_INTERVAL = 0.10


class Advice(NamedTuple):
    kind: str
    message: str
    # The time at stake: the most that following the advice can save. NaN where it is not about speed.
    saving_ms: float
    layers: list[str]


def _slowest_first(kernels: Sequence[Json]) -> tuple[list[str], float]:
    """The kernels' layers, and their time."""
    ordered = sorted(kernels, key=lambda kernel: -(kernel["time_ms"] or 0))
    times = [kernel["time_ms"] for kernel in kernels if kernel["time_ms"] is not None]
    return [kernel["layer"] for kernel in ordered], math.fsum(times) if times else math.nan


def _cost(time_ms: float, summary: Json) -> str:
    if math.isnan(time_ms):
        return "a time that could not be measured"
    return f"{ms(time_ms)} ({percent(time_ms / summary['latency_ms'])} of the latency)"


def _cpu_fallback(record: Record, summary: Json) -> Iterator[Advice]:
    wanted = str(summary["device"]).rpartition(":")[2].split(",")[0]
    accelerators = [kernel["device"] for kernel in record["kernels"] if kernel["device"] not in ("CPU", None)]
    on_cpu = [kernel for kernel in record["kernels"] if kernel["device"] == "CPU"]
    if on_cpu and wanted != "CPU" and (accelerators or not str(summary["device"]).startswith("AUTO")):
        layers, time_ms = _slowest_first(on_cpu)
        ops = [kernel["op"] for kernel in sorted(on_cpu, key=lambda kernel: -(kernel["time_ms"] or 0))]
        alone = any(kernel.get("timed_alone") and kernel["time_ms"] is not None for kernel in on_cpu)
        message = (
            f"{listing(ops)} ({count(len(on_cpu), 'layer')}) ran on the CPU, not on {[*accelerators, wanted][0]}, and took "
            f"{_cost(time_ms, summary)}{', timed alone because the counters miss it' if alone else ''}. The device waits "
            "meanwhile. End the model before it (`cut_at`) and do that step in your own code, or replace the operation."
        )
        yield Advice("cpu_fallback", message, time_ms, layers)


def other_load(record: Record) -> float | None:
    """How many cores other work kept busy, on average over the rounds."""
    loads = [load for measured in record["rounds"] if (load := measured.get("other_load_cores")) is not None]
    return sum(loads) / len(loads) if loads else None


def _noisy_machine(record: Record, summary: Json) -> Iterator[Advice]:
    load, cpus = other_load(record), record["environment"].get("cpu_count") or 1
    spread = summary["latency_high_ms"] / summary["latency_ms"] - 1
    if load is not None and load >= max(_BUSY_CORES, _BUSY_SHARE * cpus):
        message = (
            f"The machine was busy: other work loaded {load:.1f} of its {count(cpus, 'core')} during the measurement, so the "
            "times may be too high. Stop that work, or use a quieter machine."
        )
        yield Advice("noisy_machine", message, math.nan, [])
    elif spread > _WIDE_INTERVAL:
        message = (
            f"The latency differs from process to process, and is known only within {percent(spread)}. "
            f"Pass more `rounds` than {summary['rounds']}, or use a quieter machine."
        )
        yield Advice("wide_interval", message, math.nan, [])


def _notes(record: Record, summary: Json) -> Iterator[Advice]:
    for note in record["notes"]:
        yield Advice(note["kind"], note["message"], math.nan, [])


RULES: tuple[Callable[[Record, Json], Iterator[Advice]], ...] = (_cpu_fallback, _notes, _noisy_machine)


def advise(record: Record, summary: Json) -> list[Advice]:
    return [found for rule in RULES for found in rule(record, summary)]
