"""Turns one variant's events into a run's record."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from ..analysis.layers import attribution, work
from ..analysis.layers.rounds import join_rounds, main_precision
from ..analysis.phrases import count
from ..hosts.install.wheels import release
from ..storage.calibration import withdraw_uncalibrated
from ..storage.fileformat import Record, validate
from ..version import VERSION
from ..worker.shared.json_types import Json
from .script_records import script_parts


class Collector:
    def __init__(self, plan: Json, folder: Path, machine: Json) -> None:
        self._plan, self._folder, self._machine = plan, folder, machine["environment"]
        self._options = plan["heading"]["options"]
        self._events: dict[str, list[Json]] = {}

    def add(self, event: Json) -> None:
        self._events.setdefault(event["event"], []).append(event)

    def _model_notes(self, precision: str | None, version: str) -> Iterator[tuple[str, str]]:
        options, here = self._options, self._plan["version_here"]
        if precision and options.get("precision", precision) != precision:
            ran = f"{options['precision']} was asked for, but the model ran in {precision} on {options['device']}."
            yield "precision_replaced", f"{ran} `nbprofile devices` lists each device's precisions."
        if release(here) not in (release(version), None):
            ran = f"{options['on']} ran {options['runtime']} {version}, and this machine has {here}."
            yield "different_version", f"{ran} Speed can differ for that alone."

    def _model_parts(self) -> Json:
        about, rounds = self._events["model"][0], self._events["round"]
        graph = rounds[0]["graph"] or {"inputs": [], "nodes": [], "tensors": {}}
        if self._plan["outline"] and rounds[0]["graph"]:
            from ..models.formats.onnx_outline import Outline

            graph = Outline.load(self._folder / self._plan["outline"]).graph(about["input_shapes"], graph["tensors"])
        kernels = attribution.attribute(join_rounds([event["kernels"] for event in rounds], graph), graph)
        precision = main_precision(kernels)
        environment = {
            **self._plan.get("facts", {}),
            "runtime": self._options["runtime"],
            **about["environment"],
            "execution_devices": about["settings"]["devices"],
            "requests": about["settings"]["requests"],
        }
        for event in self._events.get("peaks", ()):
            environment["peaks"] = {key: event["peaks"][key] for key in ("gflops_per_s", "gb_per_s", "precision")}
        own = self._model_notes(precision, environment["runtime_version"])
        return {
            "settings": {
                **{key: about["settings"][key] for key in ("batch", "streams", "threads")},
                "precision": precision,
            },
            "environment": environment,
            "notes": [
                *self._plan.get("notes", ()),
                *(note for event in (*self._events.get("answers", ()), *rounds) for note in event["notes"]),
                *({"kind": kind, "message": text} for kind, text in own),
            ],
            "rounds": [event["measured"] for event in rounds],
            "kernels": work.add_work(kernels, graph),
            "graph": graph,
            "fingerprints": about["fingerprints"],
            **({"answers": self._events["answers"][0]["answers"]} if "answers" in self._events else {}),
        }

    def record(self) -> Record:
        heading = self._plan["heading"]
        parts = script_parts(self._events["script"]) if "script" in self._events else self._model_parts()
        environment = {**self._machine, "nbprofile_version": VERSION, **parts["environment"]}
        # Only a job that an earlier release started has this.
        if self._plan.get("env_not_stored"):
            environment["env_not_stored"] = self._plan["env_not_stored"]
        notes = parts["notes"]
        if self._machine["other_users"]:
            users = f"{count(self._machine['other_users'], 'other user')} had processes on {self._options['on']}"
            notes.append(
                {
                    "kind": "other_users",
                    "message": f"{users}, which may have disturbed the run. Measure when it is idle.",
                }
            )
        # A job may be collected long after it ran. A clock that runs ahead there must not reorder the history.
        finished = max(
            datetime.fromtimestamp(self._events["finished"][0]["time"], UTC),
            datetime.fromisoformat(self._plan["created"]),
        )
        record = {
            **parts,
            "created": min(datetime.now(UTC), finished).isoformat(timespec="microseconds"),
            **heading,
            **{key: self._plan[key] for key in ("file_digests", "stored_files") if self._plan.get(key)},
            "monitor": [reading for event in self._events.get("sample", ()) for reading in event["readings"]],
            "settings": {**heading["settings"], **parts["settings"]},
            "environment": environment,
            "notes": list({note["message"]: note for note in notes}.values()),
        }
        withdraw_uncalibrated(record)
        # What a machine sends is data. It is stored only if it would load again.
        validate(record)
        json.dumps(record, allow_nan=False)
        return record

    def new_peaks(self) -> list[tuple[str, Json]]:
        return [(str(event["key"]), event["peaks"]) for event in self._events.get("peaks", ()) if event["keep"]]
