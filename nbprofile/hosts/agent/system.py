"""All calls of the agent and its client that only POSIX has. The agent's Python has no psutil and no filelock."""

from __future__ import annotations

import os
import select
import signal
import sys
from contextlib import suppress
from pathlib import Path

# On Windows the package must get far enough to say that measuring needs Linux.
if sys.platform != "win32":
    import fcntl
    import pwd


def lock(descriptor: int, shared: bool = False, wait: bool = True) -> bool:
    """Lock a file until it is closed. Returns False only if another process holds it, and `wait` is off."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError:
        # Some network file systems have no locks, and work must go on there too.
        pass
    return True


def is_running(pid: int | None, argument: str = "") -> bool:
    """Whether this user has that process. Its id may be reused, so `argument` can name a part of its command line."""
    with suppress(OSError):
        if pid:
            os.kill(pid, 0)
            is_checked = argument and os.path.isdir("/proc/self")
            return not is_checked or os.fsencode(argument) in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


def _descendants(pid: int) -> list[int]:
    children: list[int] = []
    # A thread or a process may end while it is read.
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                children += map(int, Path(f"/proc/{pid}/task/{task}/children").read_text().split())
    return [each for child in children for each in (child, *_descendants(child))]


def kill_tree(pid: int) -> None:
    """End a process that leads its group, and all that it has started."""
    # Some have left its group, as those do that torchrun or timeout(1) start. A negative id stands for the group.
    for target in (-pid, *_descendants(pid)):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(target, signal.SIGKILL)


def has_input() -> bool:
    """Whether reading standard input would return at once."""
    return bool(select.select([sys.stdin], [], [], 0)[0])


def account_home() -> str:
    """Returns the home folder of this user's account, which may differ from $HOME."""
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return str(Path.home())
