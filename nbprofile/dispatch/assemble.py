"""Turns one variant's events into a run's record."""

import json
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from .. import __version__
from ..analysis import attribution, operations, work
from ..analysis.phrases import count
from ..record.fileformat import Record, validate

Json = dict[str, Any]
_NUMBERS = re.compile(r"\d+")


def _keys(kernels: Sequence[Json], known: set[str]) -> Iterator[tuple[Any, ...]]:
    """What identifies each kernel in any process. The numbers in generated names do not."""
    seen: Counter[tuple[Any, ...]] = Counter()
    for kernel in kernels:
        names = kernel["origins"] or [kernel["name"]]
        key = (kernel["op"], *sorted({name if name in known else _NUMBERS.sub("", name) for name in names}))
        seen[key] += 1
        yield (*key, seen[key])


def _median(values: Sequence[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return round(statistics.median(present), 6) if present else None


def _join_rounds(rounds: Sequence[Sequence[Json]], graph: Json) -> list[Json]:
    """Each kernel once, with its time in every round."""
    known = {name for node in graph["nodes"] for name in (node["name"], *node["outputs"])}
    joined: dict[tuple[Any, ...], list[Json | None]] = {}
    for number, kernels in enumerate(rounds):
        for key, kernel in zip(_keys(kernels, known), kernels, strict=True):
            joined.setdefault(key, [None] * len(rounds))[number] = kernel
    result = []
    for copies in joined.values():
        first = next(filter(None, copies))
        times = [copy["time_ms"] if copy else None for copy in copies]
        result.append(
            {
                **first,
                # Positions hold within a round only, and the first round's kernels come first.
                "reads": first["reads"] if copies[0] else [],
                "time_ms": _median(times),
                "host_ms": _median([copy["host_ms"] for copy in copies if copy]),
                "rounds_ms": [time and round(time, 6) for time in times],
            }
        )
    return result


def _precision(kernels: Sequence[Json]) -> str | None:
    """What most of the convolutions and matrix products ran in. A device may replace the precision asked for."""
    typed = [kernel for kernel in kernels if kernel["precision"] and not kernel["inserted"]]
    heavy = [kernel for kernel in typed if operations.is_heavy(kernel["op"])]
    floating = [kernel for kernel in typed if kernel["precision"].startswith(("fp", "bf"))]
    counts = Counter(kernel["precision"] for kernel in heavy or floating or typed)
    return str(counts.most_common(1)[0][0]) if counts else None


class Collector:
    def __init__(self, plan: Json, folder: Path, machine: Json) -> None:
        self._plan, self._folder, self._machine = plan, folder, machine["environment"]
        self._events: dict[str, list[Json]] = {}

    def add(self, event: Json) -> None:
        self._events.setdefault(event["event"], []).append(event)

    def _notes(self, precision: str | None) -> list[Json]:
        notes = [note for event in self._events["round"] for note in event["notes"]]
        options = self._plan["heading"]["options"]
        if precision and options.get("precision", precision) != precision:
            message = (
                f"{options['precision']} was asked for, but the model ran in {precision} on {options['device']}. "
                "`nbprofile devices` lists each device's precisions."
            )
            notes.append({"kind": "precision_replaced", "message": message})
        here, there = self._plan["version_here"], self._events["model"][0]["environment"]["runtime_version"]
        if here not in (there, None):
            message = (
                f"{options['on']} ran {options['runtime']} {there}, and this machine has {here}. Speed can differ "
                "for that alone."
            )
            notes.append({"kind": "different_version", "message": message})
        if self._machine["other_users"]:
            users = count(self._machine["other_users"], "other user")
            message = (
                f"{users} had processes on {options['on']}, which may have disturbed the run. Measure when it is idle."
            )
            notes.append({"kind": "other_users", "message": message})
        return list({note["message"]: note for note in notes}.values())

    def record(self) -> Record:
        heading, about, rounds = self._plan["heading"], self._events["model"][0], self._events["round"]
        graph = rounds[0]["graph"]
        if self._plan["outline"]:
            from ..models.onnx_outline import Outline

            graph = Outline.load(self._folder / self._plan["outline"]).graph(about["input_shapes"], graph["tensors"])
        kernels = attribution.attribute(_join_rounds([event["kernels"] for event in rounds], graph), graph)
        kernels = work.add_work(kernels, graph)
        precision = _precision(kernels)
        environment = {
            **self._machine,
            "nbprofile_version": __version__,
            "runtime": heading["options"]["runtime"],
            **about["environment"],
            "execution_devices": about["settings"]["devices"],
            "requests": about["settings"]["requests"],
        }
        if self._plan["env_not_stored"]:
            environment["env_not_stored"] = self._plan["env_not_stored"]
        for event in self._events.get("peaks", ()):
            environment["peaks"] = {key: event["peaks"][key] for key in ("gflops_per_s", "gb_per_s", "precision")}
        # A job may be collected long after it ran. A clock that runs ahead there must not reorder the history.
        finished = max(
            datetime.fromtimestamp(self._events["finished"][0]["time"], UTC),
            datetime.fromisoformat(self._plan["created"]),
        )
        in_effect = {key: about["settings"][key] for key in ("batch", "streams", "threads")}
        record = {
            "created": min(datetime.now(UTC), finished).isoformat(timespec="microseconds"),
            **heading,
            "settings": {**heading["settings"], **in_effect, "precision": precision},
            "environment": environment,
            "notes": self._notes(precision),
            "rounds": [event["measured"] for event in rounds],
            "kernels": kernels,
            "graph": graph,
            "fingerprints": about["fingerprints"],
        }
        # What a machine sends is data. It is stored only if it would load again.
        validate(record)
        json.dumps(record, allow_nan=False)
        return record

    def new_peaks(self) -> list[tuple[str, Json]]:
        return [(str(event["key"]), event["peaks"]) for event in self._events.get("peaks", ()) if event["keep"]]
