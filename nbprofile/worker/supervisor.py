"""Reads a job's request, does it, and appends what happens to the job's events.jsonl."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .measure.rounds import Job
from .privacy import concealing
from .protocol import Emit
from .shared.json_types import Json
from .survey import errand, survey
from .system import compute_node, hardware
from .system.monitor import Monitor
from .workloads.script import children_of, kill_tree, run_scripts

# Every user of a host can lock this file, and no other host shares it, as one in a home folder might be.
_LOCK = "/proc/cpuinfo" if sys.platform == "linux" else "/etc/hosts"


def _end_with_client(folder: str) -> None:
    """The client holds our standard input open. When it dies, nobody is left to read the results."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    # A script's processes may have left our group.
    for child in children_of(os.getpid()):
        kill_tree(child)
    os.killpg(0, signal.SIGKILL)


def _take_the_host(emit: Emit) -> None:
    """Wait until nobody else measures on this host. The lock goes when this process does."""
    with suppress(OSError):
        lock = os.open(_LOCK, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            emit("progress", text="waiting for another measurement on this machine", fraction=0, waiting=True)
            fcntl.flock(lock, fcntl.LOCK_EX)


def _measure(folder: Path, request: Json, emit: Emit) -> None:
    emit = concealing(emit, request["variants"])
    if request.get("batch"):
        compute_node.check(request)
    if "NBPROFILE_CAPTURE" not in os.environ:
        # A script that is being timed has the host already.
        _take_the_host(emit)
    waited = {"queue_ms": max(0.0, time.time() - request["queued_at"]) * 1e3}
    emit("machine", environment={**hardware.describe(), "other_users": len(hardware.other_users()), **waited})
    scripts = [(index, spec) for index, spec in enumerate(request["variants"]) if "runtime" not in spec]
    with Monitor(emit) as monitor:
        Job(folder, request, emit, monitor).run()
        run_scripts(folder, request["id"], scripts, emit)


def _delete_inputs(folder: Path) -> None:
    """The results may not be collected for days. Where scripts ran among the inputs, what they wrote stays."""
    if not (folder / "inputs.json").exists():
        shutil.rmtree(folder / "files", ignore_errors=True)
        return
    inputs = json.loads((folder / "inputs.json").read_text())
    for path in inputs["paths"]:
        with suppress(OSError):
            if os.lstat(path).st_mtime_ns == inputs["mtime_ns"]:
                os.unlink(path)


def main(job_folder: str) -> None:
    folder = Path(job_folder)
    request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    # Its `env` may hold secrets.
    (folder / "request.json").unlink()
    if request["attached"]:
        threading.Thread(target=_end_with_client, args=(request["attached"],), daemon=True).start()
    # The monitor has a thread of its own.
    writing = threading.Lock()
    try:
        with open(folder / "events.jsonl", "a", encoding="utf-8") as events:

            def emit(event: str, **fields: Any) -> None:
                line = json.dumps({"event": event, **fields})
                with writing:
                    print(line, file=events, flush=True)

            if request["task"] == "survey":
                emit("survey", **survey(folder, request))
            elif request["task"] == "errand":
                emit("errand", **errand(folder, request["function"], request["variant"]))
            else:
                _measure(folder, request, emit)
            emit("end")
    except OSError as error:
        sys.exit(f"Cannot work in {folder}: {error.strerror}.")
    finally:
        _delete_inputs(folder)
