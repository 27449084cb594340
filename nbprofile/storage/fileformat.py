"""The .nbprofile file: UTF-8 JSON, `{"format": "nbprofile", "version": 1, "runs": [record, ...]}`.

A comparison's file also has "comparison": its failed variants, its labels and its limits.

Version 1 is the only one so far. A key may be added within a version if readers can do without it. Any other change
raises VERSION and comes with a migration in `_contents`. record/schema.py describes a record and a comparison.

An HTML report holds such a file, gzipped and in base64, in its element "nbprofile-runs". An exported notebook holds it
in the same way, in a cell that sets RUNS.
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
from typing import Any, NamedTuple

from ..record.checking import check, validate
from ..record.schema import Outline, Record
from ..user.errors import Error
from .calibration import withdraw_uncalibrated

VERSION = 1
SUFFIX = ".nbprofile"
_MOST_UNPACKED = 1 << 30
_REPORT = re.compile(rb'<meta name="generator" content="nbprofile|<title>[^<]* nbprofile</title>')
_RUNS_IN_REPORT = re.compile(rb'<script id="nbprofile-runs"[^>]*>([^<]*)</script>')
NOTEBOOK_CELL = '# The runs: a .nbprofile file, gzipped.\nRUNS = """\n'
_RUNS = re.compile(rb'"format": *"nbprofile"')


class Contents(NamedTuple):
    records: Sequence[Record]
    # It is there if the runs were exported as a comparison.
    outline: Outline | None = None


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


def is_id(text: str) -> bool:
    """Whether it has the form of a run's or a result's id, and so is safe in a file's name."""
    return bool(re.fullmatch("[0-9a-f]{8}", text))


def encode(records: Sequence[Record], outline: Outline | None = None) -> bytes:
    content = {
        "format": "nbprofile",
        "version": VERSION,
        "runs": records,
        **({"comparison": outline} if outline else {}),
    }
    return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


def packed(contents: Contents) -> str:
    """The file as text that is safe inside HTML and Python."""
    return base64.b64encode(gzip.compress(encode(*contents), 6, mtime=0)).decode()


def _head(raw: bytes) -> bytes:
    # An editor may have saved it as UTF-16.
    return raw[:4000].replace(b"\0", b"")


def _unpacked(text: bytes | str) -> bytes:
    unpacker = zlib.decompressobj(wbits=31)
    content = unpacker.decompress(base64.b64decode(text), _MOST_UNPACKED)
    if not unpacker.eof:
        raise ValueError("cut short, or too large")
    return content


def _from_notebook(raw: bytes, path: Path) -> bytes:
    """The notebook is only read, and none of its code is run."""
    for cell in json.loads(raw)["cells"]:
        _, found, rest = "".join(cell["source"]).partition(NOTEBOOK_CELL)
        if found:
            return _unpacked(rest.partition('"""')[0])
    raise Error(f"{path} is a notebook without runs. Pass one that `export` wrote, with its first code cell.")


def _from_report(raw: bytes, path: Path) -> bytes:
    found = _RUNS_IN_REPORT.search(raw.replace(b"\0", b""))
    if not found:
        raise Error(
            f"{path} is a report without its runs: it is cut short, or older than that feature. Export it again."
        )
    return _unpacked(found[1])


def _payload(raw: bytes, path: Path) -> bytes:
    if path.suffix.lower() == ".ipynb":
        return _from_notebook(raw, path)
    return _from_report(raw, path) if _REPORT.search(_head(raw)) else raw


def _fill_in_kind(record: dict[str, Any]) -> None:
    """Earlier releases told the kind by these two keys, which are still written so that they can read our files."""
    if "kind" not in record:
        record["kind"] = "imported" if "imported" in record else "script" if record.get("script") else "model"


def _contents(content: dict[str, Any], path: Path) -> Contents:
    if content["version"] > VERSION:
        raise Error(
            f"{path} was written by a newer nbprofile (format version {content['version']}; this one reads up to "
            f"{VERSION}). Upgrade nbprofile."
        )
    records = content["runs"]
    if not records:
        raise ValueError("no runs")
    for record in records:
        _fill_in_kind(record)
        validate(record)
        withdraw_uncalibrated(record)
    if (outline := content.get("comparison")) is not None:
        check(outline, Outline)
        if [each["id"] for each in outline["variants"] if "error" not in each] != [each["id"] for each in records]:
            # Someone has edited the list of runs.
            outline = None
    return Contents(records, outline)


def is_ours(path: Path) -> bool:
    """Whether its name or its first bytes say that `read` is the one to open this file."""
    with suppress(OSError), path.open("rb") as file:
        head = _head(file.read(4000))
        return path.suffix.lower() in (SUFFIX, ".ipynb") or bool(_RUNS.search(head) or _REPORT.search(head))
    return False


def read_contents(path: Path) -> Contents:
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
            content = json.loads(_payload(raw, path))
    except (ValueError, KeyError, TypeError, RecursionError, zlib.error):
        raise (damaged if is_ours(path) else foreign) from None
    if not isinstance(content, dict) or content.get("format") != "nbprofile":
        raise foreign
    try:
        with collection_paused():
            return _contents(content, path)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise damaged from None


def read(path: Path) -> list[Record]:
    return list(read_contents(path).records)
