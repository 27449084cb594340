"""Sets aside the files that a job's scripts wrote, so that they outlast the job."""

from __future__ import annotations

import base64
import json
import os
import shutil
import stat
import zipfile
from contextlib import suppress
from pathlib import Path

from .storage import SEALED_NS, files_in, read_part

# What an entry adds to an archive, at most, with a name of usual length.
_ENTRY_BYTES = 1024


def make_writable(folder: str, paths: list[str]) -> None:
    """Give a script its own copies. A file that was sent is a read-only link, shared with the cache and other jobs."""
    for path in map(Path, paths):
        if path.stat().st_nlink > 1:
            os.replace(shutil.copy2(path, Path(folder, "copy")), path)
        path.chmod(0o700)


def note_inputs(folder: str, paths: list[str], cwds: list[str]) -> None:
    """Note the files that were sent. Whatever else appears among a job's files is an output."""
    Path(folder, "inputs.json").write_text(json.dumps({"paths": paths, "cwds": cwds, "mtime_ns": SEALED_NS}))


def _may_still_write(folder: Path) -> bool:
    """A scheduler gives a job that it ends some time, in which a script may outlive the worker and save its state."""
    return (folder / "started").exists() and read_part(folder / "exit", 0).strip() != b"0"


def _set_aside(folder: Path, target: Path, cancelled: bool) -> None:
    inputs = json.loads((folder / "inputs.json").read_text())
    for path in map(Path, inputs["paths"]):
        with suppress(OSError):
            if path.lstat().st_mtime_ns == inputs["mtime_ns"]:
                path.unlink()
    written = [path for path in files_in(folder / "files") if path.parent.name != "__pycache__"]
    if written or (cancelled and _may_still_write(folder) and all(map(os.path.isdir, inputs["cwds"]))):
        for path in set(files_in(folder / "files")).difference(written):
            with suppress(OSError):
                path.unlink()
        # Paths are relative to the script's working folder, unless it wrote above that.
        top = os.path.commonpath([*inputs["cwds"], *(path.parent for path in written)])
        # The inputs' folders are empty now. A script that is still ending may be about to use an empty one.
        for place, _, _ in () if _may_still_write(folder) else os.walk(top, topdown=False):
            with suppress(OSError):
                os.rmdir(place)
        target.parent.mkdir(mode=0o700, exist_ok=True)
        os.rename(top, target)


def keep_outputs(folder: str, target: str, cancelled: bool) -> dict[str, object] | None:
    """Move what was written to `target`, if anything was, and return its size and whether an archive can hold it."""
    job = Path(folder)
    if not os.path.exists(target) and (job / "inputs.json").exists():
        _set_aside(job, Path(target), cancelled)
    if not os.path.exists(target):
        return None
    found = [path.lstat() for path in files_in(Path(target))]
    return {
        "bytes": sum(status.st_size + _ENTRY_BYTES for status in found),
        "packable": not _may_still_write(job) and all(stat.S_ISREG(status.st_mode) for status in found),
    }


def pack_outputs(target: str, archive: str) -> int | None:
    """Returns the archive's size, or None if a file's name is not UTF-8."""
    with suppress(UnicodeError):
        with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
            for path in files_in(Path(target)):
                packed.write(path, path.relative_to(target))
        return os.path.getsize(archive)
    return None


def read_chunk(path: str, offset: int, size: int) -> str:
    with open(path, "rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read(size)).decode()
