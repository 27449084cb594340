"""The runs that this user has made: a file each, and an index that can be rebuilt from them."""

import json
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import fileformat, files
from .errors import Error, did_you_mean
from .run import Run

_ID = re.compile(r"[0-9a-f]{8}")


def _path(run_id: str) -> Path:
    return files.home() / "runs" / f"{run_id}{fileformat.SUFFIX}"


def save(run: Run) -> None:
    files.folder("runs")
    files.write(_path(run.id), fileformat.encode([run._record]))


def _cached_rows(index: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        cached = json.loads(index.read_bytes())
        if isinstance(cached, dict):
            return cached
    return {}


def rows() -> list[dict[str, Any]]:
    """`id`, `name`, `created` and the summary of each readable run, newest first."""
    from .. import __version__
    from ..analysis.summary import KEYS

    index = files.home() / "index.json"
    cached, current = _cached_rows(index), {}
    for path in _path("*").parent.glob(_path("*").name):
        try:
            status = path.stat()
            key = f"{path.name} {status.st_size} {status.st_mtime_ns} {__version__} {len(KEYS)}"
            row = cached.get(key)
            if not (isinstance(row, dict) and row.get("id") == path.stem and {"name", "created"} <= set(row)):
                run = Run(fileformat.read(path)[0])
                row = {"id": path.stem, "name": run.name, **run._summary, "created": run._record["created"]}
            current[key] = row
        except FileNotFoundError:
            continue
        except Error as error:
            warnings.warn(f"Left out of the history: {error}", stacklevel=3)
    if current.keys() != cached.keys():
        with suppress(Error):
            files.write(index, json.dumps(current).encode())
    return sorted(current.values(), key=lambda row: str(row["created"]), reverse=True)


def _ids(reference: str) -> list[str]:
    """The ids of the stored runs with this id or name, newest first."""
    if _ID.fullmatch(reference) and _path(reference).exists():
        return [reference]
    return [row["id"] for row in rows() if row["name"] == reference]


def _unknown(reference: str, what: str) -> Error:
    hint = did_you_mean(reference, (row[key] for row in rows() for key in ("id", "name")))
    return Error(f'There is no {what} "{reference}".{hint} `nbprofile history` lists the runs.')


def _as_text(reference: object) -> str:
    if not isinstance(reference, str | os.PathLike) or not str(reference) or "\0" in str(reference):
        raise Error(f"Pass a run's id or name, or a file's path, not {type(reference).__name__} {reference!r:.40}.")
    return str(reference)


def find(reference: object, read: Callable[[Path], list[fileformat.Record]] = fileformat.read) -> list[Run]:
    """The run with this id, every run of this file, or the newest run of this name."""
    if isinstance(reference, Run):
        return [reference]
    text = _as_text(reference)
    path = Path(os.path.expanduser(text))
    # A run may be named after a model or a folder that is also at hand.
    ids = [] if path.suffix == fileformat.SUFFIX and os.path.isfile(path) else _ids(text)
    if ids and not isinstance(reference, os.PathLike):
        path = _path(ids[0])
    elif not os.path.exists(path):
        raise _unknown(text, "run or file")
    return [Run(record) for record in read(path)]


def _only_id(reference: object) -> str:
    text = reference.id if isinstance(reference, Run) else _as_text(reference)
    ids = _ids(text)
    if not ids:
        raise _unknown(text, "stored run")
    if len(ids) > 1:
        raise Error(f'{len(ids)} runs are named "{text}". Delete them by id: {", ".join(ids)}.')
    return ids[0]


def delete(*references: object) -> None:
    """All of them or, if one is not known, none."""
    for path in [_path(_only_id(reference)) for reference in references]:
        with files.writing(path):
            path.unlink(missing_ok=True)
