"""The .nbprofile file: UTF-8 JSON, `{"format": "nbprofile", "version": 1, "runs": [record, ...]}`.

Version 1 is the only one so far. A key may be added within a version if readers can do without it. Any other change
raises VERSION and comes with a migration in `_records`. docs/reference.md describes a record.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .errors import Error

VERSION = 1
SUFFIX = ".nbprofile"

Record = dict[str, Any]

_NUMBER, _NONE = (int, float), type(None)
_MAYBE_NUMBER, _MAYBE_TEXT = (*_NUMBER, _NONE), (str, _NONE)
_RECORD = {
    "id": str,
    "name": str,
    "created": str,
    "options": dict,
    "settings": dict,
    "environment": dict,
    "notes": list,
    "rounds": list,
    "kernels": list,
    "graph": dict,
}
_SETTINGS = {
    **dict.fromkeys(("model", "runtime", "device", "machine", "precision"), _MAYBE_TEXT),
    **dict.fromkeys(("batch", "streams", "threads"), (int, _NONE)),
}
_ROUND = {"turns": list, **dict.fromkeys(("compile_ms", "first_inference_ms", "peak_memory_mb"), _MAYBE_NUMBER)}
_TURN = {"latency_ms": list, "calls_per_s": _NUMBER}
_KERNEL = {
    **dict.fromkeys(("layer", "op", "name"), str),
    **dict.fromkeys(("kernel", "device", "precision"), _MAYBE_TEXT),
    **dict.fromkeys(("time_ms", "host_ms"), _MAYBE_NUMBER),
    **dict.fromkeys(("sources", "rounds_ms"), list),
    "inserted": bool,
}
_NODE = {"name": str, "op": str, "inputs": list, "outputs": list}


def encode(records: Sequence[Record]) -> bytes:
    content = {"format": "nbprofile", "version": VERSION, "runs": records}
    return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


def _require(items: Sequence[Any], fields: dict[str, Any]) -> None:
    for key, kind in fields.items():
        if not all(isinstance(item[key], kind) for item in items):
            raise ValueError(f"bad {key}")


def _validate(record: Any) -> None:
    _require([record], _RECORD)
    _require([record["settings"]], _SETTINGS)
    _require(record["notes"], {"kind": str, "message": str})
    _require(record["rounds"], _ROUND)
    turns = [turn for measured in record["rounds"] for turn in measured["turns"]]
    _require(turns, _TURN)
    if not all(min(turn["latency_ms"]) > 0 and math.isfinite(sum(turn["latency_ms"])) for turn in turns):
        raise ValueError("bad latency_ms")
    _require(record["kernels"], _KERNEL)
    _require([record["graph"]], {"nodes": list, "tensors": dict, "inputs": list})
    _require(record["graph"]["nodes"], _NODE)


def _records(content: dict[str, Any], path: Path) -> list[Record]:
    if content["version"] > VERSION:
        raise Error(
            f"{path} was written by a newer nbprofile (format version {content['version']}; this one reads up to "
            f"{VERSION}). Upgrade nbprofile."
        )
    records: list[Record] = content["runs"]
    if not records:
        raise ValueError("no runs")
    for record in records:
        _validate(record)
    return records


def read(path: Path) -> list[Record]:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Pass a {SUFFIX} file, or a run's id or name.") from None
    if not raw:
        raise Error(f"{path} is empty. Export or copy it again.")
    damaged = Error(f"{path} is damaged or cut short. Export or copy it again.")
    foreign = Error(f"{path} is not a {SUFFIX} file. To measure a model, use `profile` or `nbprofile run`.")
    try:
        content = json.loads(raw)
    except (ValueError, RecursionError):
        raise (damaged if path.suffix == SUFFIX else foreign) from None
    if not isinstance(content, dict) or content.get("format") != "nbprofile":
        raise foreign
    try:
        return _records(content, path)
    except (KeyError, TypeError, ValueError):
        raise damaged from None
