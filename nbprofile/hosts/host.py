"""A machine that runs the worker. This class is this machine; `Remote` is any other."""

import os
import signal
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ..storage import files
from ..user.errors import Error
from ..worker.shared.json_types import Json
from . import agent
from .registry import LOCAL, Machine

if TYPE_CHECKING:
    from .link import Link

# Told what is being done, and which fraction of it is done.
Progress = Callable[[str, float], None]

WORKER = Path(__file__).parent.parent / "worker"


class Seen(NamedTuple):
    events: bytes
    # Once the worker is gone: what to tell if it did not finish.
    exit_reason: str | None
    # What the job is waiting for.
    waiting: str | None = None
    cancelled: bool = False


class Host:
    # The least and the most time between two looks at a job.
    poll_s = (0.0, 0.0)

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def _call(self, function: str, **arguments: Any) -> Any:
        with files.writing(files.home() / "jobs"):
            return getattr(agent, function)(**arguments)

    def set_up(self, progress: Progress) -> None:
        """Get ready to run the worker."""
        if os.name != "posix":
            raise Error("Measuring needs Linux. On Windows, install nbprofile inside WSL.")

    def install_runtime(self, runtime: str, progress: Progress) -> str | None:
        """After `set_up`: get ready for a runtime, and return its folder, unless Python finds it itself."""
        return None

    def job_folder(self, job_id: str, part: int = 0) -> str:
        own = files.folder("jobs") / job_id
        # The client may keep files of its own for the job, which must outlast the worker's.
        return str(own / "worker" if own.exists() else own)

    def send(self, folder: str, paths: Iterable[Path], progress: Progress) -> Callable[[str], str]:
        """Make these files available to a job, and return what turns a path here into the one there."""
        return str

    def start(self, folder: str, request: Json) -> None:
        self._call("start", folder=folder, worker=str(WORKER), request=request, cwd=None)

    def check_node_type(self, node_type: str | None) -> None:
        """Refuse one that does not exist."""

    def _watch(self, folder: str, offset: int) -> Seen:
        seen = self._call("watch", folder=folder, offset=offset)
        return Seen(seen["events"].encode("latin-1"), seen["ended"] and self._exit_reason(**seen["ended"]))

    def watch(self, folder: str, offset: int) -> Seen:
        try:
            return self._watch(folder, offset)
        except (LookupError, TypeError, ValueError, AttributeError):
            return Seen(b"", "The machine's answer cannot be read. Run it again.")

    def _full_disk(self) -> str:
        return f"The disk of {files.home()} is full. Free some space, or set NBPROFILE_HOME to another folder."

    def _exit_reason(
        self, status: int | None, log: str, disk_full: bool, started: bool = True, deleted: bool = False
    ) -> str:
        if deleted:
            return "The job's folder was deleted before its results were collected. Run it again."
        if not started:
            return "Its start was interrupted. Submit it again."
        if disk_full or any(words in log for words in ("No space left", "quota", "File too large")):
            return self._full_disk()
        if status is None or status < 0:
            how = f" ({signal.Signals(-status).name})" if status else ", or its machine was restarted"
            return f"The worker was killed{how}. If memory ran out, free some or pass a smaller `batch`. {log}".strip()
        return f"The worker ended early (exit status {status}). Check this, and run again: {log.strip()}"

    def make_writable(self, folder: str, paths: Iterable[str]) -> None:
        """Let a job change these of the files that were sent, as a script may change the checkpoint that it resumes."""

    def expect_outputs(self, folder: str, inputs: Iterable[str], cwds: Iterable[str]) -> None:
        """Say that a job's scripts run among the files that were sent, where what they write would go with the job."""

    def save_outputs(self, folder: str, name: str, cancelled: bool, progress: Progress) -> str | None:
        """End the job, keep what its scripts wrote under this name, and tell where that is, if they wrote anything."""
        return None

    def stop(self, folder: str) -> None:
        self._call("stop", folder=folder)

    def discard(self, folder: str) -> None:
        """End a job's worker, and delete its files."""
        self._call("discard", folder=folder)


_HOSTS: dict[tuple[Path, Machine], Host] = {}
_LINKS: dict[tuple[Path, Machine], "Link"] = {}


def host_of(machine: Machine) -> Host:
    """A connection lasts as long as this process, so that passwords are asked for once."""
    if machine == LOCAL:
        return Host(machine)
    from .cluster import Cluster
    from .remote import Remote

    key = (files.home(), machine)
    if key not in _HOSTS:
        host = (Remote if machine.scheduler in (None, "none") else Cluster)(machine)
        # A machine whose scheduler is still to be found out has one login with the same machine afterwards.
        login = (files.home(), msgspec.structs.replace(machine, scheduler=None))
        host.link = _LINKS.setdefault(login, host.link)
        _HOSTS.setdefault(key, host)
    return _HOSTS[key]
