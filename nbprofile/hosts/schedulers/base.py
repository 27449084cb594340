"""What all schedulers have in common."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

if TYPE_CHECKING:
    from ..registry import Machine


class Answer(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def complaint(self) -> str:
        return " ".join((self.err or self.out).split())[-400:].rstrip(".") or f"exit status {self.status}"


# Runs a command on the login node.
Execute = Callable[[Sequence[str]], Answer]


class Silent(Exception):
    """The scheduler does not answer."""


def output_of(execute: Execute, command: Sequence[str]) -> str:
    answer = execute(command)
    if answer.status:
        raise Silent(answer.complaint)
    return answer.out


def number_of(text: str | None) -> int | None:
    """Slurm puts a plus after the least of several numbers."""
    digits = (text or "").rstrip("+")
    return int(digits) if digits.isdigit() else None


def seconds_of(text: str | None, default: float = math.inf) -> float:
    """Reads [days-][[hours:]minutes:]seconds. Anything else, such as UNLIMITED, gives `default`."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(?:(\d+):)?(\d+):)?(\d+)", text or "")
    pairs = zip(found.groups() if found else (), (86400, 3600, 60, 1), strict=False)
    return sum(int(part or 0) * unit_s for part, unit_s in pairs) if found else default


class Node(NamedTuple):
    name: str
    free: bool
    # False where it is down or drained.
    usable: bool
    # Without what it keeps for its system.
    cores: int | None
    memory_gb: float | None
    gpus: int | None
    properties: tuple[str, ...]
    # The queues that it belongs to. Those of PBS mostly belong to none, and serve all.
    partitions: tuple[str, ...] = ()
    # What the scheduler calls its GPUs, such as "a100".
    gpu_models: tuple[str, ...] = ()


class Queue(NamedTuple):
    """A queue or partition, with the most that a job may have of one node."""

    is_default: bool = False
    cores: int | None = None
    memory_gb: float | None = None
    memory_gb_per_core: float | None = None
    # What it requires of the nodes that its jobs run on.
    properties: frozenset[str] = frozenset()


class Placement(NamedTuple):
    """What a job asks for."""

    # "property", "partition" or "node", and its name. None for any node.
    kind: str | None
    name: str | None
    nodes: Sequence[Node]
    # Empty for the default queue.
    queues: Sequence[str]
    cores: int
    # None where the nodes' memory is unknown.
    memory_mb: int | None
    gpus: int
    # Whether no other job may run on the node.
    exclusive: bool


class State(NamedTuple):
    # queued, running, or how it ended: over, walltime, memory, node, cancelled; or stuck, if it can never start.
    phase: str
    reason: str = ""


class Scheduler(Protocol):
    title: ClassVar[str]
    # A name that it shares with its relatives, which a user may give without knowing which of them a site has.
    family: ClassVar[str | None] = None

    def answers(self, execute: Execute) -> bool:
        """Whether the machine has this scheduler."""

    def nodes(self, execute: Execute, queue: str | None) -> list[Node]:
        """Returns the nodes. Those of `queue` are among them, even if it is hidden."""

    def queues(self, execute: Execute) -> dict[str, Queue]:
        """Returns the queues by name, or none where a site does not show them."""

    def submit_command(self, machine: "Machine", placement: Placement, name: str, folder: str) -> list[str]:
        """Returns the command that submits job.sh of `folder`, and prints the job's id."""

    def find(self, execute: Execute, name: str) -> str | None:
        """Returns the id of the job with this name, for when a submission got no answer."""

    def states(self, execute: Execute, names: Mapping[str, str]) -> dict[str, State]:
        """Returns the state of each job that it still knows, by id, from one query. `names` holds each id's name."""

    def cancel_command(self, job_id: str) -> list[str]: ...
