"""Runs the worker on this machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..record import files
from ..record.errors import Error

WORKER = Path(__file__).parent.parent / "worker"
_POLL_S = 0.05


@contextmanager
def job_folder() -> Iterator[Path]:
    parent = files.folder("jobs")
    with files.writing(parent):
        folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _died(process: subprocess.Popen[bytes], folder: Path, said: str) -> Error:
    if "No space left" in said or "quota" in said or shutil.disk_usage(folder).free < 2**16:
        return Error(f"The disk of {files.home()} is full. Free some space, or set NBPROFILE_HOME to another folder.")
    if process.returncode < 0:
        name = signal.Signals(-process.returncode).name
        return Error(f"The worker was killed ({name}). If memory ran out, free some or pass a smaller `batch`.")
    return Error(f"The worker ended early (exit status {process.returncode}). Check this, and run again: {said[-600:]}")


def _stop(process: subprocess.Popen[bytes]) -> str:
    """End the worker and its children, and return what it wrote."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.communicate()[0].decode(errors="replace").strip()


def run_job(folder: Path, request: dict[str, Any], timeout_s: float | None = None) -> Generator[dict[str, Any]]:
    """Yields the job's events as they happen. Closing the iterator ends the worker."""
    if os.name != "posix":
        raise Error("Measuring needs Linux. On Windows, install nbprofile inside WSL.")
    files.write(folder / "request.json", json.dumps({**request, "attached": True}).encode())
    files.write(folder / "events.jsonl", b"")
    deadline = time.monotonic() + (timeout_s or float("inf"))
    # In a session of its own, the worker and its children can be ended as one, and only we see a Ctrl-C.
    process = subprocess.Popen(
        [sys.executable, str(WORKER / "__main__.py"), str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    said = None
    try:
        with (folder / "events.jsonl").open("rb") as events:
            unfinished = b""
            while True:
                ended = process.poll() is not None
                *lines, unfinished = (unfinished + events.read()).split(b"\n")
                for event in map(json.loads, lines):
                    if event["event"] == "end":
                        return
                    yield event
                if ended:
                    said = _stop(process)
                    raise _died(process, folder, said)
                if time.monotonic() > deadline:
                    raise Error("The worker stopped answering and passed its timeout. Run again, or raise `timeout`.")
                time.sleep(_POLL_S)
    finally:
        if said is None:
            _stop(process)
