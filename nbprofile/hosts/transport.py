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
    # Whether a worker starts in its job's folder, and not in the working folder of this process.
    works_in_job_folder = False

    def call(self, function: str, **arguments: Any) -> Any:
        """Returns what this function of the agent returns on the machine."""
        with files.writing(files.home() / "jobs"):
            return agent.function_named(function)(**arguments)

    def job_folder(self, job_id: str, part: int) -> str:
        own = files.folder("jobs") / job_id
        # The client may keep files of its own for the job, which must outlast the worker's.
        return str(own / "worker" if own.exists() else own)

    def send(self, folder: str, paths: Iterable[Path], progress: Progress) -> Callable[[str], str]:
        return str

    def full_disk_message(self) -> str:
        return f"The disk of {files.home()} is full. Free some space, or set NBPROFILE_HOME to another folder."
