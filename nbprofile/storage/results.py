"""The sweeps and tunings that stored runs came from: their order, their failed variants and their limits.

A result's file names its runs, which are stored by themselves.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from ..record.checking import check
from ..record.schema import Entry, Outline, Tuning, Variant
from ..user import console
from ..user.errors import Error
from ..worker.shared.json_types import Json
from . import fileformat, files, privacy


class Stored(Outline):
    version: int
    created: str


def path_of(result_id: str) -> Path:
    return files.home() / "results" / f"{result_id}.json"


def id_of(entries: Sequence[Entry]) -> str:
    return hashlib.sha256(" ".join(entry["id"] for entry in entries).encode()).hexdigest()[:8]


def outline_of(entries: Sequence[Entry], fallback_labels: Sequence[str | None], tuning: Tuning | None) -> Outline:
    """The outline of a comparison, from entries that hold no private values."""
    variants: Any = [
        {**{key: value for key, value in entry.items() if key in Variant.__annotations__}, "fallback_label": label}
        for entry, label in zip(entries, fallback_labels, strict=True)
    ]
    return {"variants": variants, "tuning": tuning}


def save(entries: Sequence[Entry], tuning: Tuning | None = None) -> None:
    """Store that these runs and failures belong together, unless it is a single run. A failure to do so only warns."""
    created = [entry["created"] for entry in entries if "error" not in entry]
    if not created or (len(entries) == 1 and not tuning):
        return
    # A machine that was out of reach may deliver later, through its job, which knows nothing of limits.
    if not tuning and (earlier := read(id_of(entries))):
        tuning = earlier["tuning"]
    public = outline_of(list(map(privacy.public, entries)), [None] * len(entries), tuning)
    content = {"version": fileformat.VERSION, "created": max(created), **public}
    try:
        files.folder("results")
        files.write(path_of(id_of(entries)), json.dumps(content, allow_nan=False).encode())
    except Error as error:
        console.warn(f"The runs are stored, but not that they belong together. {error}")


def read(result_id: str) -> Stored | None:
    """The stored outline of a comparison. If that is damaged, its runs are still there, each by itself."""
    if not fileformat.is_id(result_id):
        return None
    with suppress(OSError, ValueError, KeyError, TypeError):
        content: Stored = json.loads(path_of(result_id).read_bytes())
        check(content, Stored)
        if content["version"] <= fileformat.VERSION and datetime.fromisoformat(content["created"]):
            return content
    return None


def outlines() -> Iterator[tuple[str, Stored]]:
    for path in path_of("*").parent.glob(path_of("*").name):
        if outline := read(path.stem):
            yield path.stem, outline


def run_ids(outline: Outline) -> list[str]:
    return [variant["id"] for variant in outline["variants"] if "error" not in variant]


def rows() -> list[Json]:
    """Each result's `id`, `kind`, `created`, `models`, `runs` and the number of `failed` variants, newest first."""
    found = [
        {
            "id": result_id,
            "kind": "tuning" if outline["tuning"] else "sweep",
            "created": outline["created"],
            "models": list(dict.fromkeys(variant["settings"]["model"] for variant in outline["variants"])),
            "runs": run_ids(outline),
            "failed": sum("error" in variant for variant in outline["variants"]),
        }
        for result_id, outline in outlines()
    ]
    return sorted(found, key=lambda row: str(row["created"]), reverse=True)


def of_runs(ids: Sequence[str]) -> str | None:
    """The id of the result that consists of just these runs."""
    return next((result_id for result_id, outline in outlines() if sorted(run_ids(outline)) == sorted(ids)), None)
