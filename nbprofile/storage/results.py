"""The sweeps and tunings that stored runs came from: their order, their failed variants and their limits.

A result's file names its runs, which are stored by themselves.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ..api.comparison import Comparison
from ..user import console
from ..user.errors import Error
from ..worker.shared.json_types import Json
from . import fileformat, files


def path_of(result_id: str) -> Path:
    return files.home() / "results" / f"{result_id}.json"


def save(result: Comparison) -> None:
    """A single run needs no result. Failing to save one does not cost the measurement."""
    if not result.runs or result._is_one_run:
        return
    created = max(run._record["created"] for run in result.runs)
    content = {"version": fileformat.VERSION, "created": created, **result._outline()}
    # A machine that was out of reach may deliver later, through its job, which knows nothing of limits.
    content["tuning"] = content["tuning"] or (read(result._id) or {}).get("tuning")
    try:
        files.folder("results")
        files.write(path_of(result._id), json.dumps(content, allow_nan=False).encode())
    except Error as error:
        console.warn(f"The runs are stored, but not that they belong together. {error}")


def read(result_id: str) -> Json | None:
    """The stored outline of a comparison. If that is damaged, its runs are still there, each by itself."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        content: Json = json.loads(path_of(result_id).read_bytes())
        fileformat.validate_outline(content)
        if content["version"] <= fileformat.VERSION and datetime.fromisoformat(content["created"]):
            return content
    return None


def outlines() -> Iterator[tuple[str, Json]]:
    for path in path_of("*").parent.glob(path_of("*").name):
        if outline := read(path.stem):
            yield path.stem, outline


def run_ids(outline: Json) -> list[str]:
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
