"""The runs that this user has made: a file each, and an index that can be rebuilt from them."""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..api.comparison import Comparison, as_result
from ..api.run import Run
from ..user.errors import Error, did_you_mean
from . import fileformat, files, leftovers, results, script_output

_ID = re.compile(r"[0-9a-f]{8}")
_Reader = Callable[[Path], list[fileformat.Record]]


def _path(run_id: str) -> Path:
    return files.home() / "runs" / f"{run_id}{fileformat.SUFFIX}"


def save(run: Run) -> None:
    files.folder("runs")
    if (output := run._whole["environment"].get("output")) is not None:
        script_output.save(run.id, output)
    files.write(_path(run.id), fileformat.encode([run._record]))


def _read(run_id: str) -> fileformat.Record:
    """A stored run, with what its script printed."""
    record = fileformat.read(_path(run_id))[0]
    if record["environment"].get("output", "") is None:
        record["environment"]["output"] = script_output.read(run_id)
    return record


def _cached_rows(index: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        cached = json.loads(index.read_bytes())
        if isinstance(cached, dict):
            return cached
    return {}


def listing() -> tuple[list[dict[str, Any]], list[dict[str, str]]]:
    """The readable runs as `rows` gives them, and the others as `damaged` does."""
    from ..analysis.summary import KEYS
    from ..version import VERSION

    index = files.home() / "index.json"
    cached, current, unreadable = _cached_rows(index), {}, []
    for path in _path("*").parent.glob(_path("*").name):
        try:
            status = path.stat()
            key = f"{path.name} {status.st_size} {status.st_mtime_ns} {VERSION} {len(KEYS)}"
            row = cached.get(key)
            if not (isinstance(row, dict) and row.get("id") == path.stem and {"name", "created"} <= set(row)):
                run = Run(fileformat.read(path)[0])
                row = {"id": path.stem, "name": run.name, **run._summary, "created": run._record["created"]}
            current[key] = row
        except FileNotFoundError:
            continue
        except Error as error:
            unreadable.append({"id": path.stem, "problem": str(error)})
    if current.keys() != cached.keys():
        with suppress(Error):
            files.write(index, json.dumps(current).encode())
    return sorted(current.values(), key=lambda row: str(row["created"]), reverse=True), unreadable


def rows() -> list[dict[str, Any]]:
    """`id`, `name`, `created` and the summary of each readable run, newest first."""
    return listing()[0]


def damaged() -> list[dict[str, str]]:
    """The `id` and the `problem` of each stored run that cannot be read."""
    return listing()[1]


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


def _stored_result(result_id: str) -> Comparison | None:
    outline = results.read(result_id) if _ID.fullmatch(result_id) else None
    records = []
    for run_id in results.run_ids(outline) if outline else ():
        with suppress(Error):
            records.append(_read(run_id))
    return Comparison._from_outline(outline, records) if outline and records else None


def open_result(reference: object, read: _Reader = fileformat.read) -> Run | Comparison:
    """The run or the result with this id, the newest run of this name, or what this file holds.

    `read` opens files that are not ours.
    """
    if isinstance(reference, Run | Comparison):
        return reference
    text = _as_text(reference)
    path = Path(os.path.expanduser(text))
    # A run may be named after a model or a folder that is also at hand.
    if not isinstance(reference, os.PathLike) and not (path.suffix == fileformat.SUFFIX and os.path.isfile(path)):
        if result := _stored_result(text):
            return result
        if ids := _ids(text):
            return Run(_read(ids[0]))
    if not os.path.exists(path):
        raise _unknown(text, "run or file")
    return as_result(fileformat.read_contents(path) if fileformat.is_ours(path) else fileformat.Contents(read(path)))


def find(reference: object, read: _Reader = fileformat.read) -> list[Run]:
    """The runs of what `open_result` opens."""
    result = open_result(reference, read)
    return [result] if isinstance(result, Run) else result.runs


def result_of(runs: Sequence[Run]) -> Comparison | None:
    """The stored sweep or tuning that consists of just these runs."""
    result_id = results.of_runs([run.id for run in runs])
    return _stored_result(result_id) if result_id else None


def _meant_ids(reference: object) -> list[str]:
    """The id of one run, or those of a result's runs."""
    text = reference.id if isinstance(reference, Run) else _as_text(reference)
    if _ID.fullmatch(text) and (outline := results.read(text)):
        return results.run_ids(outline)
    ids = _ids(text)
    if not ids:
        raise _unknown(text, "stored run")
    if len(ids) > 1:
        raise Error(f'{len(ids)} runs are named "{text}". Delete them by id: {", ".join(ids)}.')
    return ids


def _unlink(path: Path) -> None:
    with files.writing(path):
        path.unlink(missing_ok=True)


def discard(*run_ids: str) -> None:
    """Remove runs, and leave the files that they read for the measurements that follow."""
    for run_id in run_ids:
        _unlink(_path(run_id))
        _unlink(script_output.path_of(run_id))


def delete(*references: object) -> list[str]:
    """Remove runs, with the files that only they needed: all of them or, if one is not known, none.

    Returns a sentence for each file that stays although no run needs it.
    """
    ids = [run_id for reference in references for run_id in _meant_ids(reference)]
    released, kept = set[str](), []
    for run_id in ids:
        with suppress(OSError):
            content = _path(run_id).read_bytes()
            released |= leftovers.names_in(content)
            kept += leftovers.keep_offered(content)
    discard(*ids)
    for result_id, outline in list(results.outlines()):
        if not any(_path(run_id).exists() for run_id in results.run_ids(outline)):
            released |= leftovers.names_in(json.dumps(outline).encode())
            _unlink(results.path_of(result_id))
    leftovers.remove(released)
    return list(dict.fromkeys(kept))
