"""Times scripts as a whole, and gathers what was captured inside them."""

from __future__ import annotations

import json
import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from ..protocol import Emit, Failure, note
from ..shared.json_types import Json
from ..system import hardware

_MOST_OUTPUT = 20_000
_SHOW_S = 1.0


class _ScriptFailure(Failure):
    """What a script printed is private, so it travels apart from the message."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message if output.strip() else f"{message} It printed nothing.")
        self.output = output


def _command(spec: Json, scratch: Path) -> list[str]:
    path = spec["model"]
    if spec["format"] == "python":
        return [sys.executable, path]
    content = Path(path).read_bytes()
    clean = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    first, _, rest = clean.partition(b"\n")
    interpreter = shlex.split(first[2:].decode(errors="replace")) if first.startswith(b"#!") else ["bash"]
    if clean != content:
        # Beside the original, the copy finds the same files through $0. It deletes itself once the shell has it open.
        beside = Path(path).with_name(f".{scratch.name}-{os.path.basename(path)}")
        path = str(beside if os.access(beside.parent, os.W_OK) else scratch / beside.name)
        Path(path).write_bytes(os.fsencode(f"rm -f {shlex.quote(path)}; ") + first + b"\n" + rest)
    return [*interpreter, path]


def _visible(device: str | None, scratch: Path) -> dict[str, str]:
    if device == "CPU":
        (scratch / "no-drivers").mkdir()
        return {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1", "OCL_ICD_VENDORS": str(scratch / "no-drivers")}
    if device and device.startswith("cuda:"):
        # A scheduler has already chosen some, and the numbers count among those.
        given, wanted = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","), device[5:].split(",")
        if any(given) and max(map(int, wanted)) >= len(given):
            seen = ", ".join(f"cuda:{number}" for number in range(len(given)))
            raise Failure(f'There is no device "{device}": this job sees only {seen}. Pass one of those.')
        chosen = [given[int(number)] for number in wanted] if any(given) else wanted
        # CUDA puts the fastest card first by default, and the monitor numbers them as nvidia-smi does.
        order = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        return {"CUDA_VISIBLE_DEVICES": ",".join(chosen), "CUDA_DEVICE_ORDER": order}
    return {}


def _device_notes(device: str | None) -> list[Json]:
    if device in (None, "CPU"):
        return []
    message = f"A script picks its own device, and may not have used {device}. Tell it to through `args`."
    return [note("ignored_option", message)]


def _environment(spec: Json, scratch: Path) -> dict[str, str]:
    env = {**os.environ, "PYTHONUNBUFFERED": "1", **_visible(spec.get("device"), scratch), **spec.get("env", {})}
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1] / "site"), env.get("PYTHONPATH")]))
    # Job scripts begin by going to the folder that they were submitted from.
    folders = dict.fromkeys(("PBS_O_WORKDIR", "SLURM_SUBMIT_DIR", "PWD"), spec["cwd"])
    # The Python that was chosen is also the one that a shell script finds.
    programs = os.pathsep.join([os.path.dirname(sys.executable), env.get("PATH", os.defpath)])
    return {**env, **folders, "PATH": programs, "PYTHONPATH": path, "NBPROFILE_CAPTURE": str(scratch)}


def children_of(pid: int) -> list[int]:
    return [
        int(child)
        for task in Path(f"/proc/{pid}/task").glob("*")
        for child in hardware.read_text(task / "children").split()
    ]


def kill_tree(pid: int) -> None:
    children = children_of(pid)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    for child in children:
        kill_tree(child)


def _tail(file: BinaryIO, start: int = 0) -> str:
    size = os.fstat(file.fileno()).st_size
    start = max(start, size - _MOST_OUTPUT)
    return os.pread(file.fileno(), size - start, start).decode(errors="replace")


def _wait(pid: int, output: BinaryIO, timeout_s: float | None, show: Any) -> tuple[float, int, Any] | None:
    """When it ended, its status and its use of resources; or None if it passed its timeout."""
    ended: list[Any] = []
    waiter = threading.Thread(target=lambda: ended.extend([os.wait4(pid, 0), time.perf_counter()]), daemon=True)
    waiter.start()
    deadline, shown = time.monotonic() + (timeout_s or float("inf")), 0
    while waiter.is_alive():
        waiter.join(max(0, min(_SHOW_S, deadline - time.monotonic())))
        size = os.fstat(output.fileno()).st_size
        if size > shown:
            show(_tail(output, max(shown, size - 2000)))
            shown = size
        if waiter.is_alive() and time.monotonic() >= deadline:
            kill_tree(pid)
            waiter.join()
            return None
    return ended[1], os.waitstatus_to_exitcode(ended[0][1]), ended[0][2]


def _failure(spec: Json, status: int, output: str) -> Failure:
    if status in (-signal.SIGTERM, 128 + signal.SIGTERM):
        # A scheduler that ends the job will end this process too, and knows better why.
        time.sleep(2)
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        killed = f"{spec['label']} was killed (SIGKILL), which is what the system does when memory runs out."
        return _ScriptFailure(killed, output)
    how = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"failed with exit status {status}"
    return _ScriptFailure(f"{spec['label']} {how}.", output)


def _run_once(spec: Json, scratch: Path, show: Any) -> Json:
    with (scratch / "output").open("w+b") as output:
        os.makedirs(spec["cwd"], exist_ok=True)
        try:
            command, env = [*_command(spec, scratch), *spec.get("args", [])], _environment(spec, scratch)
            started = time.perf_counter()
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=spec["cwd"], env=env
            )
        except (OSError, ValueError) as error:
            raise Failure(
                f"{spec['label']} cannot be started: {error}. Check its first line, and that it is there."
            ) from None
        ended = _wait(process.pid, output, spec.get("timeout"), show)
        process.returncode, text = 0, _tail(output)
    if ended is None:
        stopped = f"{spec['label']} passed its timeout of {spec['timeout']:g} s and was stopped. Raise `timeout`."
        raise _ScriptFailure(stopped, text)
    finished, status, usage = ended
    if status:
        raise _failure(spec, status, text)
    captured = []
    for path in sorted(scratch.glob("*.captured"), key=os.path.getmtime):
        with suppress(ValueError):
            captured.append(json.loads(path.read_text(encoding="utf-8")))
    return {
        # Reading the counters at its exit is our work, not the script's.
        "wall_ms": (finished - started) * 1e3 - max((part["own_ms"] for part in captured), default=0),
        "cpu_time_ms": max(0, (usage.ru_utime + usage.ru_stime) * 1e3 - sum(part["own_cpu_ms"] for part in captured)),
        "peak_memory_mb": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        "output": text,
        "models": [model for part in captured for model in part["models"]],
        "notes": [*_device_notes(spec.get("device")), *(found for part in captured for found in part["notes"])],
    }


def run_scripts(folder: Path, job_id: str, scripts: Sequence[tuple[int, Json]], emit: Emit) -> None:
    """One run of each in every round, in random order."""
    active, number = list(scripts), 0
    most = max((spec.get("rounds", 1) for _, spec in scripts), default=1)
    while active:
        random.SystemRandom().shuffle(active)
        for index, spec in list(active):
            emit("progress", text=f"round {number + 1}: running {spec['label']}", fraction=number / most)
            try:
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    found = _run_once(spec, Path(scratch), lambda text: emit("output", text=text))
            except Failure as failure:
                emit("failed", variant=index, message=str(failure), output=getattr(failure, "output", ""))
            else:
                emit("script", variant=index, company=f"{job_id}/script/{number}", **found)
                if number + 1 < spec.get("rounds", 1):
                    continue
                emit("finished", variant=index, time=time.time())
            active.remove((index, spec))
        number += 1
