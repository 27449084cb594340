"""Reads a job's request, does it, and appends what happens to the job's events.jsonl."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from . import hardware, runtimes
from .process import Budget, Child
from .protocol import Failure
from .rounds import Emit, Job

_DEVICES_TIMEOUT_S = 60


def _end_with_client(folder: Path) -> None:
    """The client holds our standard input open. When it dies, nobody is left to read the results."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _list_devices(folder: Path, emit: Emit) -> None:
    for runtime in runtimes.installed():
        child = Child(folder, {}, Budget(_DEVICES_TIMEOUT_S))
        try:
            child.ask("start", runtime=runtime)
            emit("devices", runtime=runtime, **child.ask("devices"))
        except Failure as failure:
            emit("failed", runtime=runtime, message=str(failure))
        finally:
            child.close()


def main(job_folder: str) -> None:
    folder = Path(job_folder)
    request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    if request["attached"]:
        threading.Thread(target=_end_with_client, args=(folder,), daemon=True).start()
    try:
        with open(folder / "events.jsonl", "a", encoding="utf-8") as events:

            def emit(event: str, **fields: Any) -> None:
                print(json.dumps({"event": event, **fields}), file=events, flush=True)

            emit("machine", environment=hardware.describe())
            if request["task"] == "devices":
                _list_devices(folder, emit)
            else:
                Job(folder, request, emit).run()
            emit("end")
    except OSError as error:
        sys.exit(f"Cannot work in {folder}: {error.strerror}.")
