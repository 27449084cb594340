"""Reads a job's request, does it, and appends what happens to the job's events.jsonl."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import hardware
from .rounds import Emit, Job
from .survey import survey

# Every user of a host can lock this file, and no other host shares it, as one in a home folder might be.
_LOCK = "/proc/cpuinfo" if sys.platform == "linux" else "/etc/hosts"


def _end_with_client(folder: str) -> None:
    """The client holds our standard input open. When it dies, nobody is left to read the results."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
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


def main(job_folder: str) -> None:
    folder = Path(job_folder)
    request = json.loads((folder / "request.json").read_text(encoding="utf-8"))
    # Its `env` may hold secrets.
    (folder / "request.json").unlink()
    if request["attached"]:
        threading.Thread(target=_end_with_client, args=(request["attached"],), daemon=True).start()
    try:
        with open(folder / "events.jsonl", "a", encoding="utf-8") as events:

            def emit(event: str, **fields: Any) -> None:
                print(json.dumps({"event": event, **fields}), file=events, flush=True)

            if request["task"] == "survey":
                emit("survey", **survey(folder, request))
            else:
                _take_the_host(emit)
                emit("machine", environment={**hardware.describe(), "other_users": len(hardware.other_users())})
                Job(folder, request, emit).run()
            emit("end")
    except OSError as error:
        sys.exit(f"Cannot work in {folder}: {error.strerror}.")
    finally:
        # The results may not be collected for days.
        shutil.rmtree(folder / "files", ignore_errors=True)
