"""Adds and removes machines."""

import os
from typing import Any

import msgspec

from ..hosts import registry
from ..hosts.host import Progress, host_of
from ..record.errors import Error
from . import inspection
from .jobs import stored_jobs


def _with_scheduler(machine: registry.Machine, progress: Progress) -> registry.Machine:
    from ..hosts.remote import Remote

    host = host_of(machine)
    assert isinstance(host, Remote)
    with host.noting_state():
        progress("connecting", 0)
        host.link.close()
        found = msgspec.structs.replace(machine, scheduler=host.find_scheduler() or "none")
    # The login carries over, so that nothing is asked twice.
    successor = host_of(found)
    assert isinstance(successor, Remote)
    successor.link = host.link
    return found


def nodes(name: str) -> list[dict[str, Any]]:
    from ..hosts.cluster import Cluster
    from ..hosts.schedulers.node_types import node_types

    host = host_of(registry.locate(f"{name}:any")[0])
    assert isinstance(host, Cluster)
    return node_types(host.nodes())


def add(machine: registry.Machine, progress: Progress) -> list[inspection.Step]:
    earlier = registry.lookup(machine.name)
    settled = bool(earlier and earlier.settled)
    if earlier and settled and (earlier.machine.target, earlier.machine.dir) != (machine.target, machine.dir):
        raise Error(
            f"{machine.name} is already {earlier.machine.target}, with files in {earlier.machine.dir}. "
            "Remove it first, or choose another name."
        )
    registry.save(registry.Entry(machine, "connecting", pid=os.getpid(), settled=settled))
    if machine.scheduler in (None, "pbs"):
        machine = _with_scheduler(machine, progress)
        registry.save(registry.Entry(machine, "connecting", pid=os.getpid(), settled=settled))
    steps = inspection.check(machine, progress, reconnect=False)
    for step in steps:
        if step.status == "failed":
            raise Error(f"{step.detail} {step.remedy or ''}".strip())
    return steps


def rows() -> list[dict[str, Any]]:
    return [
        {**msgspec.to_builtins(entry.machine), "state": entry.state, "problem": entry.problem}
        for entry in registry.entries()
    ]


def remove(name: str) -> str | None:
    """Returns what had to be left on the machine, if anything."""
    from ..hosts.remote import Remote

    machine = registry.resolve(name)
    host, entry = host_of(machine), registry.lookup(name)
    if not isinstance(host, Remote):
        raise Error('"local" is this machine, and cannot be removed. `nbprofile machine list` shows the others.')
    for job in stored_jobs():
        parts = [part for part in job.parts if part.machine.name == name and part.state["folder"]]
        if parts:
            job.poll()
        if any(not part.is_over and not part.lost for part in parts):
            raise Error(
                f"The job {job.id} is still going on {name}. Wait for it, or run `nbprofile jobs {job.id} --cancel`."
            )
    left = None
    try:
        jobs = host.unsettle() if entry is None or entry.settled else []
        if jobs:
            left = (
                f"{machine.dir} on {machine.target} was left: it holds jobs that were started elsewhere "
                f"({', '.join(jobs)})."
            )
    except Error as error:
        cause = getattr(error, "cause", error)
        left = (
            f"{cause} So the folder {machine.dir} was left on {machine.target}, with its runtimes and models. "
            "Delete it by hand."
        )
    lost = [job.id for job in stored_jobs() if job.give_up_on(name)]
    if lost:
        left = f"{left or ''} The results of these jobs were not collected: {', '.join(lost)}.".strip()
    host.link.close()
    registry.forget(name)
    return left
