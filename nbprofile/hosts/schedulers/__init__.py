"""The schedulers, and which one a machine has."""

from collections.abc import Callable

from .base import Execute, Scheduler
from .pbs import PbsPro, Torque
from .slurm import Slurm

SCHEDULERS: dict[str, Callable[[], Scheduler]] = {"slurm": Slurm, "torque": Torque, "pbspro": PbsPro}


def detect(execute: Execute, only_pbs: bool = False) -> str | None:
    # Slurm comes first, since it may bring a qsub of its own. That one tells no version in either of PBS's forms.
    if not only_pbs and execute(["sinfo", "--noheader", "--summarize"]).status == 0:
        return "slurm"
    answer = execute(["qsub", "--version"])
    printed = answer.out + answer.err
    return (
        "pbspro" if "pbs_version" in printed else "torque" if printed.lstrip().lower().startswith("version:") else None
    )
