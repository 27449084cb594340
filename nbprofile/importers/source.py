"""A profile's text, whatever its packing and encoding, within limits."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

from ..user.errors import Error

# In characters, after unpacking. Only traces are streamed.
MOST_IN_A_TRACE = 8 << 30
MOST_IN_A_REPORT = 128 << 20
# Real traces pack 10 to 50 times.
_MOST_PACKING = 500
_CHUNK = 1 << 20
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_JSON_START = re.compile(r'\{\s*"|\[\s*\{')


class Unreadable(Exception):
    """What is wrong with a file and what to do, in words that follow the file's name."""


def cut_short(where: str) -> Unreadable:
    return Unreadable(f"is cut short: {where}. Copy or write it again, whole.")


def several(what: str) -> Unreadable:
    return Unreadable(f"holds several benchmarks ({what}). Save each to a file of its own, and `compare` them.")


class Source:
    def __init__(self, file: TextIO, size: int) -> None:
        if size > MOST_IN_A_TRACE:
            raise Unreadable(f"is larger than the limit of {MOST_IN_A_TRACE >> 30} GB. Record fewer steps.")
        self._file, self._read = file, 0
        self._most = min(MOST_IN_A_TRACE, max(16 * _CHUNK, _MOST_PACKING * size))
        self.head = self._next()

    def _next(self) -> str:
        chunk = self._file.read(_CHUNK)
        self._read += len(chunk)
        if self._read > self._most:
            raise Unreadable(
                f"unpacks to more than the limit of {MOST_IN_A_TRACE >> 30} GB, or {_MOST_PACKING} times its size. "
                "If it is a profile, unpack it first or record fewer steps."
            )
        return chunk

    def chunks(self) -> Iterator[str]:
        """The text from its start. It can be gone through once."""
        yield self.head
        yield from iter(self._next, "")

    @cached_property
    def text(self) -> str:
        """All of it, without the colour codes of terminals and the no-break spaces of web pages."""
        parts = []
        for chunk in self.chunks():
            parts.append(chunk)
            if self._read > MOST_IN_A_REPORT:
                raise Unreadable(
                    f"is no trace of a known kind, and larger than the limit of {MOST_IN_A_REPORT >> 20} MB for logs "
                    "and reports. Keep only the benchmark's part."
                )
        return _COLOURS.sub("", "".join(parts)).replace("\xa0", " ")

    def document(self) -> Any:
        """The JSON value in the text."""
        start = _JSON_START.search(self.text)
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(self.text, start.start() if start else 0)
        except json.JSONDecodeError as error:
            raise Unreadable(
                f"is cut short or damaged: its JSON breaks at line {error.lineno}. Copy or write it again, whole."
            ) from None
        if _JSON_START.search(self.text, end):
            raise several("one JSON document after another")
        return value


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    """Turns whatever goes wrong while the file is read into an error that names it."""
    try:
        with ExitStack() as stack:
            if not path.is_file():
                raise Unreadable("is not a regular file. Save the profile to one.")
            raw: Any = stack.enter_context(path.open("rb"))
            if raw.peek(2)[:2] == b"\x1f\x8b":
                raw = stack.enter_context(gzip.open(raw))
            text = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace")
            yield Source(text, path.stat().st_size)
    except Unreadable as error:
        raise Error(f"{path} {error}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Error(f"{path} is a gzip file that is cut short or damaged. Copy it again.") from None
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    except RecursionError:
        raise Error(f"{path} is nested deeper than the limit, and than any profile. Check that it is one.") from None
