"""Turns one variant's events into a run's record."""

import re
import secrets
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from .. import __version__
from ..analysis import attribution, operations, work
from ..models.prepare import Prepared
from ..record.fileformat import Record
from ..record.request import Request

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


def _heading(request: Request, label: str, reference: str | None) -> Json:
    """What is known before anything is measured."""
    options = {**request.options, "env": request.public_env()}
    return {
        "name": options.get("name") or f"{label} on {options['device']}",
        "named": "name" in options,
        "reference": reference,
        "options": {name: value for name, value in options.items() if name != "name" and value != {}},
        "settings": {
            "model": label,
            "machine": options["on"],
            **{key: options.get(key) for key in ("runtime", "device", "batch", "streams", "threads", "precision")},
        },
    }


def failure(request: Request, label: str, reference: str | None, message: str) -> Json:
    """What stands in a comparison for a variant that failed."""
    return {**_heading(request, label, reference), "error": message}


class Collector:
    def __init__(self, request: Request, model: Prepared) -> None:
        self.request, self.model = request, model
        self._events: dict[str, list[Json]] = {}

    def add(self, event: Json) -> None:
        self._events.setdefault(event["event"], []).append(event)

    def _notes(self, precision: str | None) -> list[Json]:
        notes = [note for event in self._events["round"] for note in event["notes"]]
        options = self.request.options
        if precision and options.get("precision", precision) != precision:
            message = (
                f"{options['precision']} was asked for, but the model ran in {precision} on {options['device']}. "
                "`nbprofile devices` lists each device's precisions."
            )
            notes.append({"kind": "precision_replaced", "message": message})
        return list({note["message"]: note for note in notes}.values())

    def record(self) -> Record:
        options, about, rounds = self.request.options, self._events["model"][0], self._events["round"]
        graph = rounds[0]["graph"]
        if self.model.outline:
            graph = self.model.outline.graph(about["input_shapes"], graph["tensors"])
        kernels = attribution.attribute(_join_rounds([event["kernels"] for event in rounds], graph), graph)
        kernels = work.add_work(kernels, graph)
        precision = _precision(kernels)
        environment = {
            **self._events["machine"][0]["environment"],
            "nbprofile_version": __version__,
            "runtime": options["runtime"],
            **about["environment"],
            "execution_devices": about["settings"]["devices"],
            "requests": about["settings"]["requests"],
        }
        withheld = sorted(set(options.get("env", {})) - set(self.request.public_env()))
        if withheld:
            environment["env_not_stored"] = withheld
        for event in self._events.get("peaks", ()):
            environment["peaks"] = {key: event["peaks"][key] for key in ("gflops_per_s", "gb_per_s", "precision")}
        heading = _heading(self.request, self.model.label, self.model.reference)
        in_effect = {key: about["settings"][key] for key in ("batch", "streams", "threads")}
        return {
            "id": secrets.token_hex(4),
            "created": datetime.now(UTC).isoformat(timespec="microseconds"),
            **heading,
            "settings": {**heading["settings"], **in_effect, "precision": precision},
            "environment": environment,
            "notes": self._notes(precision),
            "rounds": [event["measured"] for event in rounds],
            "kernels": kernels,
            "graph": graph,
            "fingerprints": about["fingerprints"],
        }
