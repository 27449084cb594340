"""Sets aside the files that a job's scripts wrote, so that they outlast the job."""

from __future__ import annotations

import base64
import json
import os
import stat
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .storage import SEALED_NS, Json

# What an entry adds to an archive, at most, with a name of usual length.
_ENTRY_BYTES = 1024


def note_inputs(folder: str, paths: list[str], cwds: list[str]) -> None:
    """Whatever else appears among a job's files is an output."""
    Path(folder, "inputs.json").write_text(json.dumps({"paths": paths, "cwds": cwds, "mtime_ns": SEALED_NS}))


def _files_in(folder: Path) -> Iterator[Path]:
    """Links are not followed, and count as files."""
    for place, folders, names in os.walk(folder):
        yield from (Path(place, name) for name in names)
        yield from (Path(place, name) for name in folders if Path(place, name).is_symlink())


def _set_aside(folder: Path, target: Path) -> None:
    inputs = json.loads((folder / "inputs.json").read_text())
    for path in map(Path, inputs["paths"]):
        with suppress(OSError):
            if path.lstat().st_mtime_ns == inputs["mtime_ns"]:
                path.unlink()
    written = [path for path in _files_in(folder / "files") if path.parent.name != "__pycache__"]
    if written:
        for path in set(_files_in(folder / "files")).difference(written):
            with suppress(OSError):
                path.unlink()
        # Paths are relative to the script's working folder, unless it wrote above that.
        top = os.path.commonpath([*inputs["cwds"], *(path.parent for path in written)])
        for place, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):
                os.rmdir(place)
        target.parent.mkdir(mode=0o700, exist_ok=True)
        os.rename(top, target)


def keep_outputs(folder: str, target: str) -> Json | None:
    """Move what was written to `target`, if anything was, and tell its size and whether an archive can hold it."""
    job = Path(folder)
    if not os.path.exists(target) and (job / "inputs.json").exists():
        _set_aside(job, Path(target))
    if not os.path.exists(target):
        return None
    found = [path.lstat() for path in _files_in(Path(target))]
    # A scheduler gives a job some time to end, in which a script may save its state.
    being_written = (job / "started").exists() and not (job / "exit").exists()
    return {
        "bytes": sum(status.st_size + _ENTRY_BYTES for status in found),
        "packable": not being_written and all(stat.S_ISREG(status.st_mode) for status in found),
    }


def pack_outputs(target: str, archive: str) -> int | None:
    """The archive's size, or None if a file's name is not UTF-8."""
    with suppress(UnicodeError):
        with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
            for path in _files_in(Path(target)):
                packed.write(path, path.relative_to(target))
        return os.path.getsize(archive)
    return None


def read_chunk(path: str, offset: int, size: int) -> str:
    with open(path, "rb") as file:
        file.seek(offset)
        return base64.b64encode(file.read(size)).decode()
