"""Files that are shared with other processes."""

from __future__ import annotations

import fcntl
import os
import sys
from collections.abc import Callable
from contextlib import suppress

# Every user of a host can lock this file, and no other host shares it, as one in a home folder might be.
_LOCK = "/proc/cpuinfo" if sys.platform == "linux" else "/etc/hosts"


def lock_machine(on_waiting: Callable[[], object]) -> None:
    """Wait until nobody else measures on this machine. The lock is held until this process ends."""
    with suppress(OSError):
        lock = os.open(_LOCK, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_waiting()
            fcntl.flock(lock, fcntl.LOCK_EX)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Read without moving the file's position, which another thread or process may be using."""
    return os.pread(descriptor, size, offset)
