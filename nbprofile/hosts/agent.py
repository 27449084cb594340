"""Moves files and starts, watches and stops commands on a machine.

On an SSH host this file is sent to `python -c` and serves one connection, so it needs only Python 3.9's standard
library. On this machine its functions are called directly.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import importlib.metadata
import itertools
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

Json = dict[str, Any]

# Login scripts may print anything before this line.
READY = b"\n--nbprofile-agent-ready--\n"
_MARK = ".nbprofile-folder"
_OURS = ("cache", "jobs", "code", "tmp")
# Cached files get this modification time, which any change to them would move.
_SEALED_NS = 10**18
_MOST_READ = 8 << 20
_COMMAND_S = 60
_STALE_S = 24 * 3600
# What a runtime may be installed as. An index is asked for its plain name, which has builds for every platform.
_DISTRIBUTIONS = {
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu"),
    "tensorflow": ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-rocm", "tf-nightly"),
}

_started: dict[str, subprocess.Popen[bytes]] = {}


def _root(folder: str) -> Path:
    path = Path.home() / os.path.expanduser(folder)
    # In a folder that holds other things, ours get a folder of their own.
    candidates = itertools.chain(
        [path, path / "nbprofile"], (path / f"nbprofile-{number}" for number in itertools.count(2))
    )
    return next(each for each in candidates if not each.is_dir() or (each / _MARK).exists() or not any(each.iterdir()))


def describe(folder: str) -> Json:
    """What decides which builds of a runtime fit here."""
    return {
        "python": platform.python_version(),
        "executable": sys.executable,
        "system": platform.system(),
        "architecture": platform.machine(),
        "glibc": platform.libc_ver()[1] if platform.libc_ver()[0] == "glibc" else "",
        "root": str(_root(folder)),
    }


def version_of(package: str) -> str | None:
    for name in _DISTRIBUTIONS.get(package, (package,)):
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name)
    return None


def settle(root: str) -> int:
    """Create our folder, clear what interrupted work left in it, and tell how many bytes are free."""
    path = Path(root)
    if not (path / _MARK).exists():
        existed = path.exists()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path / _MARK).write_text("found" if existed else "created")
        path.chmod(0o700)
    for name in _OURS:
        (path / name).mkdir(mode=0o700, exist_ok=True)
    for leftover in (path / "tmp").iterdir():
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _STALE_S:
                shutil.rmtree(leftover)
    return shutil.disk_usage(path).free


def unsettle(root: str) -> list[str]:
    """Delete what we put here, unless jobs are left, which are returned."""
    path = Path(root)
    if not (path / _MARK).exists():
        return []
    jobs = sorted(os.listdir(path / "jobs")) if (path / "jobs").is_dir() else []
    # A survey has no result that anybody would come back for.
    jobs = [name for name in jobs if not name.startswith("survey-")]
    if not jobs:
        for name in _OURS:
            shutil.rmtree(path / name, ignore_errors=True)
        created = (path / _MARK).read_text() == "created"
        (path / _MARK).unlink()
        if created and not any(path.iterdir()):
            path.rmdir()
    return jobs


@contextmanager
def _scratch(root: str) -> Iterator[Path]:
    """Things are built here and then renamed, so an interrupted or concurrent set-up leaves nothing half done."""
    with tempfile.TemporaryDirectory(dir=Path(root, "tmp")) as folder:
        yield Path(folder)


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def take_cached(root: str, wanted: list[tuple[str, int, str]]) -> list[str]:
    """Put each cached digest of that size at its path, and return the paths that are left to send."""
    missing = []
    for digest, size, path in wanted:
        cached = Path(root, "cache", digest)
        try:
            status = cached.stat()
            if (status.st_size, status.st_mtime_ns) != (size, _SEALED_NS):
                raise FileNotFoundError
            os.utime(cached, ns=(time.time_ns(), _SEALED_NS))
            _link(cached, Path(path))
        except FileNotFoundError:
            missing.append(path)
    return missing


def receive(root: str, path: str, digest: str, cache_bytes: int, content: Iterator[bytes]) -> None:
    with _scratch(root) as scratch:
        arriving, check = scratch / "file", hashlib.sha256()
        with arriving.open("wb") as file:
            for chunk in content:
                check.update(chunk)
                file.write(chunk)
        if check.hexdigest() != digest:
            raise OSError(errno.EIO, "it changed while it was sent, or was damaged on the way")
        arriving.chmod(0o500)
        os.utime(arriving, ns=(time.time_ns(), _SEALED_NS))
        _link(arriving, Path(path))
        if 0 < arriving.stat().st_size <= cache_bytes:
            arriving.replace(Path(root, "cache", digest))
            _evict(Path(root, "cache"), cache_bytes)


def _evict(cache: Path, most_bytes: int) -> None:
    """Drop the files that were used longest ago. Jobs hold links of their own."""
    with suppress(FileNotFoundError):
        held = 0
        for path, status in sorted(
            ((path, path.stat()) for path in cache.iterdir()), key=lambda each: -each[1].st_atime_ns
        ):
            held += status.st_size
            if held > most_bytes:
                path.unlink()


def _publish(built: Path, target: str) -> None:
    try:
        built.rename(target)
    except OSError:
        # Another set-up was quicker.
        if not os.path.isdir(target):
            raise


def exists(path: str) -> bool:
    return os.path.exists(path)


def unpack(root: str, archive: str, target: str) -> None:
    try:
        with _scratch(root) as scratch, zipfile.ZipFile(archive) as members:
            members.extractall(scratch / "new")
            _publish(scratch / "new", target)
    finally:
        discard(os.path.dirname(archive))


def pip_install(root: str, requirement: str, target: str, timeout_s: float) -> bool:
    """Whether this machine's own pip and network could do it."""
    with _scratch(root) as scratch, suppress(subprocess.TimeoutExpired):
        flags = (
            "--quiet --no-input --no-cache-dir --disable-pip-version-check --only-binary :all: --retries 0 --timeout 5"
        )
        command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            *flags.split(),
            "--target",
            str(scratch / "new"),
            requirement,
        ]
        env = {**os.environ, "TMPDIR": str(scratch), "PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0"}
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=timeout_s)
        if done.returncode == 0:
            _publish(scratch / "new", target)
    return os.path.isdir(target)


def start(folder: str, worker: str, request: Json, cwd: str | None) -> None:
    """Start the worker, once, however often this is asked. In a session of its own, it outlives the connection."""
    path = Path(folder)
    if (path / "pid").exists():
        return
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    (path / "request.json").write_text(json.dumps({**request, "queued_at": time.time()}), encoding="utf-8")
    with (path / "log").open("wb") as log:
        _started[folder] = subprocess.Popen(
            [sys.executable, os.path.join(worker, "__main__.py"), folder],
            stdin=subprocess.PIPE if request["attached"] else subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=cwd,
            start_new_session=True,
        )
    (path / "pid").write_text(str(_started[folder].pid))


def _live_pid(folder: str) -> int | None:
    if folder in _started:
        return _started[folder].pid if _started[folder].poll() is None else None
    with suppress(OSError, ValueError):
        pid = int(Path(folder, "pid").read_text())
        os.kill(pid, 0)
        # The number may have gone to another process since.
        if not os.path.isdir("/proc/self") or os.fsencode(folder) in Path(f"/proc/{pid}/cmdline").read_bytes():
            return pid
    return None


def _read(path: Path, offset: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset if offset >= 0 else max(0, path.stat().st_size + offset))
        return file.read(_MOST_READ)
    return b""


def watch(folder: str, offset: int) -> Json:
    """The events from `offset` on. Once the worker is gone and all are read, `ended` tells what is known of why."""
    alive = _live_pid(folder) is not None
    events = _read(Path(folder, "events.jsonl"), offset)
    ended = None
    if not alive and len(events) < _MOST_READ:
        there = os.path.isdir(folder)
        ended = {
            "status": _started[folder].returncode if folder in _started else None,
            "log": _read(Path(folder, "log"), -1000).decode(errors="replace") if there else "Its folder is gone.",
            "started": not there or os.path.exists(os.path.join(folder, "pid")),
            "disk_full": there and shutil.disk_usage(folder).free < 1 << 16,
        }
    return {"events": events.decode("latin-1"), "ended": ended}


def stop(folder: str) -> None:
    """End the worker and its children."""
    process = _started.pop(folder, None)
    pid = process.pid if process and process.returncode is None else _live_pid(folder)
    if pid:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    if process:
        process.communicate()


def discard(folder: str) -> None:
    stop(folder)
    shutil.rmtree(folder, ignore_errors=True)


def execute(command: list[str], cwd: str | None = None) -> tuple[int, str, str]:
    # A job inherits the environment that it is submitted from, which must stay the user's.
    env = {**os.environ, "LC_ALL": "C"} if cwd is None else None
    # Not pipes: PBS Pro's qsub leaves a process behind, which could hold them open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, cwd=cwd, env=env, timeout=_COMMAND_S
            )
        except subprocess.TimeoutExpired:
            return 124, "", f"{command[0]} timed out"
        except OSError as error:
            return 127, "", f"{command[0]}: {error.strerror}"
        out.seek(0)
        err.seek(0)
        return done.returncode, out.read().decode(errors="replace"), err.read().decode(errors="replace")


def stage(folder: str, request: Json, script: str, command: list[str]) -> None:
    """Write a batch job, so that any process can submit it."""
    path = Path(folder)
    if not (path / "command.json").exists():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path / "request.json").write_text(json.dumps({**request, "queued_at": time.time()}), encoding="utf-8")
        (path / "job.sh").write_bytes(os.fsencode(script))
        (path / "command.json").write_text(json.dumps(command), encoding="utf-8")


def note_submitted(folder: str, printed: str) -> None:
    Path(folder, "submitted").write_text(printed)


def submit(folder: str) -> tuple[int, str, str]:
    """Submit a staged job once, however often this is asked."""
    with Path(folder, "command.json").open("r+", encoding="utf-8") as file:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        if Path(folder, "submitted").exists():
            return 0, Path(folder, "submitted").read_text(), ""
        answer = execute(json.load(file), folder)
        if answer[0] == 0:
            note_submitted(folder, answer[1])
        return answer


def watch_batch(folder: str, offset: int) -> Json:
    # Listing a folder makes NFS look for new files in it.
    names = os.listdir(folder) if os.path.isdir(folder) else []

    def text(name: str) -> str:
        return _read(Path(folder, name), -1000).decode(errors="replace")

    return {
        "staged": "command.json" in names,
        "started": "started" in names,
        "exit": text("exit").strip() or None,
        "events": _read(Path(folder, "events.jsonl"), offset).decode("latin-1"),
        "disk_full": bool(names) and shutil.disk_usage(folder).free < 1 << 16,
        **{name.replace(".", "_"): text(name) for name in ("submitted", "log", "scheduler.log")},
    }


def over_for(folder: str) -> float:
    """Seconds since any process first asked this, which it does on learning that the job has left the queue."""
    path = Path(folder, "over")
    if not path.exists():
        path.write_text(str(time.time()))
    return time.time() - float(path.read_text() or time.time())


def await_exit(folder: str) -> bool:
    """Whether a batch job that has started ends within a moment."""
    deadline = time.monotonic() + 2
    while Path(folder, "started").exists() and not Path(folder, "exit").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return Path(folder, "exit").exists()


def _chunks(source: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        chunk = source.read(min(size, 1 << 20))
        if not chunk:
            raise EOFError
        size -= len(chunk)
        yield chunk


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """A request is a line of JSON: a function, its arguments, and the size of the content that follows."""
    replies.write(READY)
    replies.flush()
    for line in requests:
        name, arguments, size = json.loads(line)
        content = _chunks(requests, size or 0)
        try:
            reply = {"result": globals()[name](**arguments, **({} if size is None else {"content": content}))}
        except (OSError, zipfile.BadZipFile) as error:
            full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            reply = {"error": str(error), "disk_full": full}
        for _ in content:
            pass
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        serve(sys.stdin.buffer, sys.stdout.buffer)
