"""Drives a job: prepares its models, starts the worker, and saves each run as it finishes."""

import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..hosts import local
from ..models import data
from ..models.prepare import Prepared, label_of, prepare
from ..models.probes import probes
from ..record import peaks, store
from ..record.errors import Error
from ..record.fileformat import Record
from ..record.request import Request
from ..record.run import Run
from .assemble import Collector, failure

# Told what is being done, and which fraction of the work is done.
Progress = Callable[[str, float], None]
# The worker enforces timeouts itself. This is for a worker that hangs.
_GRACE_S = 10


def _resolve_files(config: Mapping[str, str], paths: Sequence[str]) -> dict[str, str]:
    """A value that names one of the run's files becomes its full path, which holds wherever the worker runs."""
    by_name = {os.path.basename(path): path for path in paths}
    full = {value: os.path.abspath(value) for value in config.values() if os.path.abspath(value) in paths}
    return {key: full.get(value) or by_name.get(value, value) for key, value in config.items()}


class Measurement:
    """Some requests, measured together. `entries` holds a record or a failure for each."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._requests = requests
        self._entries: dict[int, Record] = {}
        self._collectors: list[tuple[int, Collector]] = []
        # Set when a run was measured and could not be saved.
        self.unsaved: Error | None = None

    @property
    def entries(self) -> list[Record]:
        return [self._entries[index] for index in sorted(self._entries)]

    def _prepare(self, folder: Path) -> None:
        models: dict[str, Prepared] = {}
        data_files: dict[int, str] = {}
        for index, request in enumerate(self._requests):
            options = dict(request.options)
            given = options.pop("data", None)
            try:
                if given is not None:
                    options["data"] = data_files[id(given)] = data_files.get(id(given)) or data.as_file(given)
                if "config" in options:
                    options["config"] = _resolve_files(options["config"], options.get("files", []))
                shaped = bool({"batch", "shapes"} & set(options))
                key = repr((id(request.model), options["runtime"], options.get("cut_at"), shaped))
                models[key] = models.get(key) or prepare(request.model, options, folder)
                self._collectors.append((index, Collector(Request(request.model, options), models[key])))
            except Error as error:
                self._entries[index] = failure(
                    Request(request.model, options), label_of(request.model), None, str(error)
                )

    def _fail(self, index: int, collector: Collector, message: str) -> None:
        self._entries[index] = failure(collector.request, collector.model.label, collector.model.reference, message)

    def _finish(self, index: int, collector: Collector) -> None:
        self._entries[index] = collector.record()
        try:
            store.save(Run(self._entries[index]))
        except Error as error:
            self.unsaved = error

    def _follow(self, events: Iterable[dict[str, Any]], progress: Progress) -> None:
        for event in events:
            if event["event"] == "progress":
                progress(event["text"], event["fraction"])
            elif event["event"] == "machine":
                for _, collector in self._collectors:
                    collector.add(event)
            else:
                index, collector = self._collectors[event["variant"]]
                collector.add(event)
                if event["event"] == "failed":
                    self._fail(index, collector, event["message"])
                elif event["event"] == "finished":
                    self._finish(index, collector)
                elif event["event"] == "peaks" and event["keep"]:
                    peaks.remember(event["key"], event["peaks"])

    def run(self, progress: Progress) -> None:
        with local.job_folder() as folder:
            progress("preparing", 0)
            self._prepare(folder)
            if not self._collectors:
                return
            variants = [
                {
                    **collector.request.options,
                    **collector.model.fields,
                    "label": collector.model.label,
                    "probes": probes(),
                }
                for _, collector in self._collectors
            ]
            job = {"task": "profile", "id": secrets.token_hex(4), "variants": variants, "known_peaks": peaks.known()}
            timeouts = [variant.get("timeout", 0) for variant in variants]
            try:
                with closing(local.run_job(folder, job, sum(timeouts) + _GRACE_S if all(timeouts) else None)) as events:
                    self._follow(events, progress)
            except Error as error:
                for index, collector in self._collectors:
                    if index not in self._entries:
                        self._fail(index, collector, str(error))


def list_devices() -> list[dict[str, Any]]:
    """A row per runtime and device."""
    with local.job_folder() as folder:
        events = list(local.run_job(folder, {"task": "devices"}))
    found = [{**row, "runtime": event["runtime"]} for event in events for row in event.get("devices", [])]
    if not found:
        reasons = [event["message"] for event in events if event["event"] == "failed"]
        raise Error(" ".join(reasons) or "No runtime is installed. Run `pip install openvino`.")
    return found
