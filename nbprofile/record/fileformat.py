"""The .nbprofile file: UTF-8 JSON, `{"format": "nbprofile", "version": 1, "runs": [record, ...]}`.

Version 1 is the only one so far. A key may be added within a version if readers can do without it. Any other change
raises VERSION and comes with a migration in `_records`. schema.py describes a record.

An HTML report holds such a file, gzipped and in base64, in its element "nbprofile-runs".
"""

import base64
import gc
import gzip
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from . import schema
from .calibration import withdraw_uncalibrated
from .errors import Error

VERSION = 1
SUFFIX = ".nbprofile"
_MOST_UNPACKED = 1 << 30
_REPORT = re.compile(rb'<meta name="generator" content="nbprofile|<title>[^<]* nbprofile</title>')
_RUNS_IN_REPORT = re.compile(rb'<script id="nbprofile-runs"[^>]*>([^<]*)</script>')
_RUNS = re.compile(rb'"format": *"nbprofile"')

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


def packed(records: Sequence[Record]) -> str:
    """The file as text that is safe inside HTML and Python."""
    return base64.b64encode(gzip.compress(encode(records), 6, mtime=0)).decode()


def _head(raw: bytes) -> bytes:
    # An editor may have saved it as UTF-16.
    return raw[:4000].replace(b"\0", b"")


def _from_report(raw: bytes, path: Path) -> bytes:
    found = _RUNS_IN_REPORT.search(raw.replace(b"\0", b""))
    if not found:
        raise Error(
            f"{path} is a report without its runs: it is cut short, or older than that feature. Export it again."
        )
    unpacker = zlib.decompressobj(wbits=31)
    content = unpacker.decompress(base64.b64decode(found[1]), _MOST_UNPACKED)
    if not unpacker.eof:
        raise ValueError("cut short, or too large")
    return content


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
        withdraw_uncalibrated(record)
    return records


def is_ours(path: Path) -> bool:
    """Whether its name or its first bytes say that `read` is the one to open this file."""
    with suppress(OSError), path.open("rb") as file:
        head = _head(file.read(4000))
        return path.suffix == SUFFIX or bool(_RUNS.search(head) or _REPORT.search(head))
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
            content = json.loads(_from_report(raw, path) if _REPORT.search(_head(raw)) else raw)
    except (ValueError, RecursionError, zlib.error):
        raise (damaged if is_ours(path) else foreign) from None
    if not isinstance(content, dict) or content.get("format") != "nbprofile":
        raise foreign
    try:
        with collection_paused():
            return _records(content, path)
    except (KeyError, TypeError, ValueError):
        raise damaged from None
