"""Drives a job: prepares its models, starts the worker, and saves each run as it finishes."""

import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..hosts import local
from ..models import data
from ..models.prepare import Prepared, prepare
from ..record import store
from ..record.errors import Error
from ..record.request import Request
from ..record.run import Run
from .assemble import Collector

# Told what is being done, and which fraction of the work is done.
Progress = Callable[[str, float], None]
# The worker enforces timeouts itself. This is for a worker that hangs.
_GRACE_S = 10


def _resolve_files(config: Mapping[str, str], paths: Sequence[str]) -> dict[str, str]:
    """A value that names one of the run's files becomes its full path, which holds wherever the worker runs."""
    by_name = {os.path.basename(path): path for path in paths}
    full = {value: os.path.abspath(value) for value in config.values() if os.path.abspath(value) in paths}
    return {key: full.get(value) or by_name.get(value, value) for key, value in config.items()}


def _settle(request: Request) -> Request:
    """The request with only plain data for options."""
    options = dict(request.options)
    if "data" in options:
        options["data"] = data.as_file(options["data"])
    if "config" in options:
        options["config"] = _resolve_files(options["config"], options.get("files", []))
    return Request(request.model, options)


def _variant(request: Request, model: Prepared) -> dict[str, Any]:
    return {**request.options, **model.fields, "label": model.label}


def _collector(request: Request, folder: Path) -> Collector:
    request = _settle(request)
    return Collector(request, prepare(request.model, request.options, folder))


def measure(request: Request, progress: Progress) -> Run:
    with local.job_folder() as folder:
        progress("preparing the model", 0)
        collector = _collector(request, folder)
        job = {"task": "profile", "id": secrets.token_hex(4), "variants": [_variant(collector.request, collector.model)]}
        timeout_s = request.options.get("timeout")
        with closing(local.run_job(folder, job, timeout_s and timeout_s + _GRACE_S)) as events:
            for event in events:
                if event["event"] == "progress":
                    progress(event["text"], event["fraction"])
                elif event["event"] == "failed":
                    raise Error(event["message"])
                else:
                    collector.add(event)
    run = Run(collector.record())
    try:
        store.save(run)
    except Error as error:
        error.result = run
        raise
    return run


def list_devices() -> list[dict[str, Any]]:
    """A row per runtime and device."""
    with local.job_folder() as folder:
        events = list(local.run_job(folder, {"task": "devices"}))
    found = [{**row, "runtime": event["runtime"]} for event in events for row in event.get("devices", [])]
    if not found:
        reasons = [event["message"] for event in events if event["event"] == "failed"]
        raise Error(" ".join(reasons) or "No runtime is installed. Run `pip install openvino`.")
    return found
