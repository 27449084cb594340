"""Moves files and starts, watches and stops commands on a machine.

On an SSH host this package is sent to `python -c` and serves one connection, so it needs only Python 3.9's standard
library. On this machine its functions are called directly.
"""

from __future__ import annotations

import errno
import json
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from .batch import await_exit, note_submitted, over_for, stage, submit, watch_batch
from .commands import execute
from .outputs import keep_outputs, make_writable, note_inputs, pack_outputs, read_chunk
from .packages import describe, pip_install, unpack, versions_of
from .storage import create_root, exists, receive, remove_root, take_cached
from .workers import can_follow, discard, start, stop, watch

# What a client can call.
__all__ = [
    "await_exit",
    "can_follow",
    "create_root",
    "describe",
    "discard",
    "execute",
    "exists",
    "keep_outputs",
    "make_writable",
    "note_inputs",
    "note_submitted",
    "over_for",
    "pack_outputs",
    "pip_install",
    "read_chunk",
    "receive",
    "remove_root",
    "stage",
    "start",
    "stop",
    "submit",
    "take_cached",
    "unpack",
    "versions_of",
    "watch",
    "watch_batch",
]

# Each comes after those that it imports.
MODULES = ("system", "storage", "commands", "packages", "workers", "batch", "outputs", "__init__")
# Login scripts may print anything before this line.
READY = b"\n--nbprofile-agent-ready--\n"


def _chunks(source: BinaryIO, size: int) -> Iterator[bytes]:
    while size:
        chunk = source.read(min(size, 1 << 20))
        if not chunk:
            raise EOFError
        size -= len(chunk)
        yield chunk


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """A request is a line of JSON: a function, its arguments, and the size of the content that follows."""
    replies.write(READY)
    replies.flush()
    for line in requests:
        name, arguments, size = json.loads(line)
        content = _chunks(requests, size or 0)
        try:
            reply = {"result": globals()[name](**arguments, **({} if size is None else {"content": content}))}
        except (OSError, zipfile.BadZipFile) as error:
            full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            reply = {"error": str(error), "disk_full": full}
        for _ in content:
            pass
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


def main() -> None:
    with suppress(EOFError, BrokenPipeError):
        serve(sys.stdin.buffer, sys.stdout.buffer)
