"""The schedulers, and which one a machine has."""

from .base import Execute, Scheduler
from .pbs import PbsPro, Torque
from .slurm import Slurm

# They are tried in this order. Slurm comes first, since it may bring a qsub of its own.
SCHEDULERS: dict[str, type[Scheduler]] = {"slurm": Slurm, "torque": Torque, "pbspro": PbsPro}
# What a user may give as a machine's scheduler.
NAMES = (*dict.fromkeys(each for name, kind in SCHEDULERS.items() for each in (kind.family, name) if each), "none")


def members(family: str | None) -> list[str]:
    """Returns the names of the schedulers that a name such as "pbs" leaves open."""
    return [name for name, kind in SCHEDULERS.items() if family and kind.family == family]


def detect(execute: Execute, family: str | None) -> str | None:
    """Returns the name of the first scheduler that answers. If `family` names one, only its members are asked."""
    return next((name for name in members(family) or SCHEDULERS if SCHEDULERS[name]().answers(execute)), None)


def none_of(family: str) -> str:
    """Returns the subject of a sentence that says that `detect` has found none."""
    titles = [SCHEDULERS[name].title for name in members(family)]
    return f"Neither {' nor '.join(titles)}" if titles else "No scheduler"
