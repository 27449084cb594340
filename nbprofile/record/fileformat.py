"""The .nbprofile file: UTF-8 JSON, `{"format": "nbprofile", "version": 1, "runs": [record, ...]}`.

Version 1 is the only one so far. A key may be added within a version if readers can do without it. Any other change
raises VERSION and comes with a migration in `_records`. schema.py describes a record.
"""

import gc
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from . import schema
from .errors import Error

VERSION = 1
SUFFIX = ".nbprofile"
_OURS = re.compile(rb'"format": *"nbprofile"')

Record = dict[str, Any]


@contextmanager
def collection_paused() -> Iterator[None]:
    """Records hold no cycles. Searching for some while many objects are made takes longer than making them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def encode(records: Sequence[Record]) -> bytes:
    content = {"format": "nbprofile", "version": VERSION, "runs": records}
    return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


def validate(record: Any) -> None:
    """Raises ValueError unless this is a sound record."""
    try:
        msgspec.convert(record, schema.Record)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    if any(len(kernel["rounds_ms"]) != len(record["rounds"]) for kernel in record["kernels"]):
        raise ValueError("a kernel lacks a round")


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
        validate(record)
    return records


def is_ours(path: Path) -> bool:
    """Whether its name or its first bytes say that `read` is the one to open this file."""
    with suppress(OSError), path.open("rb") as file:
        return path.suffix == SUFFIX or bool(_OURS.search(file.read(2000)))
    return False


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
        with collection_paused():
            content = json.loads(raw)
    except (ValueError, RecursionError):
        raise (damaged if path.suffix == SUFFIX else foreign) from None
    if not isinstance(content, dict) or content.get("format") != "nbprofile":
        raise foreign
    try:
        with collection_paused():
            return _records(content, path)
    except (KeyError, TypeError, ValueError):
        raise damaged from None
