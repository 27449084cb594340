"""Adds and removes machines."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import msgspec

from ..hosts import registry, schedulers
from ..hosts.cluster import find_scheduler
from ..hosts.faults import Fault
from ..hosts.host import Progress, host_of
from ..hosts.registry import Entry, Machine
from ..hosts.remote import Left, Remote
from ..hosts.schedulers.node_types import node_types
from ..user import console
from ..user.action import user_action
from ..user.errors import Error
from . import inspection, recovery
from .jobs import JobRunner, stored_jobs
from .part import Part


class NameTaken(Error):
    """Adding would replace the settings of a machine. `changes` says how, in a sentence."""

    def __init__(self, changes: str) -> None:
        super().__init__(f"{changes} To do that, pass `--replace`, or `replace=True` in Python; or use another name.")
        self.changes = changes


def _with_scheduler(machine: Machine, progress: Progress) -> Machine:
    remote = host_of(machine).remote
    assert remote
    with remote.noting_state():
        progress("connecting", 0)
        remote.link.close()
        return msgspec.structs.replace(machine, scheduler=find_scheduler(remote) or "none")


def nodes(name: str) -> list[dict[str, Any]]:
    host = host_of(registry.locate(f"{name}:any")[0])
    with user_action():
        return node_types(host.launcher.nodes())


def _shown(setting: object) -> str:
    return "; ".join(setting) or "none" if isinstance(setting, tuple) else "none" if setting is None else str(setting)


def _changes(earlier: Machine, machine: Machine) -> list[str]:
    old, new = msgspec.structs.asdict(earlier), msgspec.structs.asdict(machine)
    # A fingerprint is given to confirm a host's new key, and `add` finds out the scheduler.
    same = {"fingerprint"}
    if machine.scheduler is None or earlier.scheduler in schedulers.members(machine.scheduler):
        same.add("scheduler")
    return [
        # Set-up lines may be long, and are best not shown.
        "its set-up lines" if key == "setup" else f"its {key} from {_shown(old[key])} to {_shown(new[key])}"
        for key in old
        if key not in same and old[key] != new[key]
    ]


def _has_worked(entry: Entry) -> bool:
    return entry.state != "failed" or bool(entry.devices)


def _check_name(earlier: Entry, machine: Machine, replace: bool) -> None:
    old = earlier.machine
    if earlier.has_files and not registry.is_same_place(old, machine):
        raise Error(
            f"{old.name} is already {old.target}, with files in {old.dir}. Remove it first, or choose another name."
        )
    # Settings that have never passed a check are there to be corrected.
    if not replace and _has_worked(earlier) and (changes := _changes(old, machine)):
        raise NameTaken(f"{old.name} is already added, and this would change {', and '.join(changes)}.")


def _set_up(machine: Machine, earlier: Entry | None, progress: Progress) -> list[inspection.Step]:
    def save(machine: Machine) -> None:
        registry.save(Entry(machine, "connecting", pid=os.getpid(), has_files=bool(earlier and earlier.has_files)))

    save(machine)
    if machine.scheduler is None or schedulers.members(machine.scheduler):
        machine = _with_scheduler(machine, progress)
        save(machine)
    steps = inspection.check(machine, progress, reconnect=False)
    for step in steps:
        if step.status == "failed":
            raise Fault(step.step, step.detail or "", step.remedy or "")
    # It is not too late until the user has been told that it was added.
    console.check_cancelled()
    return steps


def _undo(name: str, earlier: Entry | None) -> str:
    """Put the list back as it was. Returns a sentence that says so."""
    tried = registry.lookup(name)
    left = tried and tried.has_files and not (earlier and earlier.has_files)
    stays = f" What was put into {tried.machine.dir} there stays for the next try." if tried and left else ""
    if earlier:
        registry.save(earlier)
        return f"{name} keeps its earlier settings.{stays}"
    registry.forget(name)
    return f"{name} was not added.{stays}"


def _set_up_or_undo(machine: Machine, earlier: Entry | None, progress: Progress) -> list[inspection.Step]:
    """Settings that fail stay in the list, to be corrected, unless they would take the place of some that work."""
    try:
        return _set_up(machine, earlier, progress)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(_undo(machine.name, earlier)) from None
    except Error as error:
        tried = registry.lookup(machine.name)
        if not (earlier and _has_worked(earlier)):
            registry.note_failure(tried.machine if tried else machine, error)
            raise
        kept = _undo(machine.name, earlier)
        if _changes(earlier.machine, machine) or earlier.machine.fingerprint != machine.fingerprint:
            raise Error(f"{error} {kept}") from None
        if tried and tried.state == "failed":
            # It is the earlier settings themselves that have failed.
            registry.note_failure(earlier.machine, error)
        raise
    except BaseException:
        _undo(machine.name, earlier)
        raise


def add(machine: Machine, progress: Progress, replace: bool = False) -> list[inspection.Step]:
    """Returns the steps of its check. One that fails is an Error."""
    if machine.scheduler not in (None, *schedulers.NAMES):
        raise Error(f"{machine.scheduler!r} is no scheduler. Pass one of: {', '.join(schedulers.NAMES)}.")
    earlier = registry.lookup(machine.name)
    if earlier:
        _check_name(earlier, machine, replace)
    with registry.unsaved(earlier) if earlier else nullcontext():
        return _set_up_or_undo(machine, earlier, progress)


def rows() -> list[dict[str, Any]]:
    return [
        {**msgspec.to_builtins(entry.machine), "state": entry.state, "problem": entry.problem}
        for entry in registry.entries()
    ]


def _open_parts(machine: Machine) -> list[tuple[JobRunner, Part]]:
    """Returns the parts that have a folder there, unless they belong to another machine of the list."""
    return [
        (job, part)
        for job in stored_jobs()
        for part in job.parts
        if part.state["folder"] and registry.is_same_place(part.machine, machine)
        if part.machine.name == machine.name or recovery.has_no_machine(part)
    ]


def open_jobs(name: str) -> list[str]:
    """Returns the ids of the jobs whose results, as far as is known here, are still on this machine."""
    return list(dict.fromkeys(job.id for job, part in _open_parts(registry.resolve(name)) if part.has_more))


def _collect(machine: Machine) -> None:
    for job, part in _open_parts(machine):
        with job.locked():
            part.poll()
        if not part.is_over and not part.lost:
            raise Error(
                f"The job {job.id} is still going on {machine.name}. "
                f"Wait for it, or run `nbprofile jobs {job.id} --cancel`."
            )


def _describe_left(machine: Machine, left: Left) -> list[str]:
    ours = {job.id for job in stored_jobs()}
    ids = list(dict.fromkeys(name.partition(".")[0] for name in left.jobs))
    held = {"your jobs": [job for job in ids if job in ours]}
    held["jobs that were started elsewhere"] = [job for job in ids if job not in ours]
    held["what your scripts wrote"] = [f"outputs/{name}" for name in left.outputs]
    reasons = " and ".join(f"{what} ({', '.join(names)})" for what, names in held.items() if names)
    return [f"{machine.dir} on {machine.target} was left: it holds {reasons}."] if reasons else []


def _empty(remote: Remote) -> Sequence[str]:
    """Collect the results there and delete our files. Returns sentences about what stays."""
    machine = remote.machine
    try:
        remote.describe()
        recovery.find_jobs(remote)
    except Error as error:
        return _not_emptied(machine, error)
    _collect(machine)
    console.check_cancelled()
    try:
        return _describe_left(machine, remote.remove_root())
    except Error as error:
        return _not_emptied(machine, error)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Our files there may have been deleted, and are sent again when needed.") from None


def _not_emptied(machine: Machine, error: Error) -> list[str]:
    left = f"So the folder {machine.dir} was left on {machine.target}, with its runtimes and models."
    remedy = "To delete it, add the machine again when it can be reached, and remove it then."
    return [getattr(error, "cause", str(error)), left, remedy]


def remove(name: str) -> str | None:
    """Returns what had to be left on the machine, if anything. Its jobs keep a copy of its settings."""
    machine = registry.resolve(name)
    remote, entry = host_of(machine).remote, registry.lookup(name)
    if remote is None:
        raise Error('"local" is this machine, and cannot be removed. `nbprofile machine list` shows the others.')
    try:
        with user_action():
            left = list(_empty(remote)) if entry is None or entry.has_files or _open_parts(machine) else []
        for job, part in _open_parts(machine):
            # Its settings may be newer than those that the job has.
            with job.locked():
                part.state["machine"] = msgspec.to_builtins(part.machine)
        waiting = open_jobs(name)
        remote.link.close()
    except KeyboardInterrupt as interrupt:
        raise KeyboardInterrupt(f"{name} was not removed. {interrupt}".strip()) from None
    registry.forget(name)
    if waiting:
        left.append(
            f"The results of these jobs were not collected: {', '.join(waiting)}. They stay in the list of jobs, and "
            "are collected once the machine answers, or is added again under any name."
        )
    return " ".join(left) or None
