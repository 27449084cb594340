"""How files and calls get to a machine. `Remote` does that for another machine."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..storage import files
from . import agent

# It is told what is being done, and which fraction of that is done.
Progress = Callable[[str, float], None]


class Transport:
    """On this machine, the agent's functions run in this process, and files stay where they are."""

    # The least and the most time between two polls of a job.
    poll_s = (0.0, 0.0)
    # The folder of the worker's code on the machine.
    worker = str(Path(__file__).parents[1] / "worker")

    def call(self, function: str, **arguments: Any) -> Any:
        """Returns what this function of the agent returns on the machine."""
        with files.writing(files.home() / "jobs"):
            return getattr(agent, function)(**arguments)

    def job_folder(self, job_id: str, part: int) -> str:
        own = files.folder("jobs") / job_id
        # The client may keep files of its own for the job, which must outlast the worker's.
        return str(own / "worker" if own.exists() else own)

    def working_folder(self, job_folder: str) -> str | None:
        """Returns the folder that a job's worker starts in, or None for that of this process."""
        return None

    def send(self, folder: str, paths: Iterable[Path], progress: Progress) -> Callable[[str], str]:
        return str

    def full_disk_message(self) -> str:
        return f"The disk of {files.home()} is full. Free some space, or set NBPROFILE_HOME to another folder."
