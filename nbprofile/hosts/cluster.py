"""Runs a machine's workers as batch jobs. Their files are on the login node, and the other nodes share them."""

import hashlib
import re
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..user.errors import Error
from ..worker.shared.json_types import Json
from ..worker.shared.messages import Request
from . import registry, schedulers
from .faults import Fault
from .launcher import Launcher, Seen
from .registry import Machine
from .remote import Remote
from .schedulers import node_types
from .schedulers.base import Answer, Node, Placement, Queue, Scheduler, Silent, State

# The least and the most time between two reads of a job's files.
POLL_S = (0.25, 5.0)
# The wait between two status queries grows from the first to the second.
QUERY_S = (1.0, 30.0)
# How long after a job's end its files may still appear on NFS, and how long where the scheduler told why it ended.
LATE_FILES_S = (90.0, 3.0)
_NODES_KEEP_S = 30
# A job that has just ended may still count against the limit of jobs per user.
_GRACE = 2
_JOB_ID = re.compile(r"^(\d+(?:\.[\w.-]+)?)(?:;\S+)?\s*$", re.MULTILINE)
# Slurm names the limit in a line of its own. The sentence after it, with "job submit limit", is the same for all.
_JOB_LIMIT = re.compile(
    r"(Max|Grp)Submit|Maximum number of jobs|would exceed .*limit(?! on resource)|max_queued", re.IGNORECASE
)
# PBS Pro can also limit the cores or the memory of all that a user has queued.
_RESOURCE_LIMIT = re.compile(r"would exceed .*limit on resource")
_NO_ANSWER = re.compile(
    r"timed out|unable to contact|cannot connect|connection refused|temporarily unavailable|end of file", re.IGNORECASE
)
_ENDS = {
    "walltime": "passed its wall time, and the scheduler ended it. Add the machine with a longer `--walltime`.",
    "memory": "ran out of memory, and the scheduler ended it. Ask for more with `--scheduler-option`, or use less.",
    "node": "lost its node, which failed. Submit it again.",
    "cancelled": "was cancelled from outside nbprofile. Submit it again.",
    "stuck": (
        "asks for more than its partition allows, or for what no node has, and was cancelled. "
        "Change `--queue`, `--walltime`, `--cores`, `--gpus` or `--scheduler-option`."
    ),
    "over": "ended before its work was done.",
    "gone": "vanished from the queue without a result: it was deleted, passed its wall time, or lost its node.",
}


@dataclass
class _Batch:
    """What this process knows of one batch job."""

    id: str | None = None
    state: State | None = None
    over: bool = False
    retry_at: float = 0.0
    # How many more refusals for the limit of jobs are put up with, now that no other job of ours explains them.
    grace: int = 0


def _name(folder: str) -> str:
    """Returns the job's name in the queue, by which it is found again. PBS allows 15 characters."""
    return f"nbp{hashlib.sha256(folder.encode()).hexdigest()[:12]}"


def _gpus_used(device: str) -> int:
    """Returns how many GPUs a job needs for this device. Numbers count among the GPUs that it is given."""
    found = re.findall(r"(?:cuda|gpu|tensorrt)(?:[:.]([\d,]+))?", device.lower())
    return max((int(index or 0) + 1 for indexes in found for index in indexes.split(",")), default=0)


def job_script(machine: Machine, python: str, worker: str, folder: str) -> str:
    """Returns the batch script. It writes its exit status to a file, since schedulers forget theirs."""
    setup = "".join(f"{{ {line}\n}} || exit\n" for line in machine.setup)
    run = f"{setup}exec {shlex.join([python, f'{worker}/__main__.py', folder])}"
    # `module` and `source` exist only in a login bash.
    return (
        f"#!/bin/sh\ncd {shlex.quote(folder)} || exit\n"
        "# A job that is started a second time must not measure again.\nmkdir started || exit\n"
        f"{'bash -l' if setup else 'sh'} -c {shlex.quote(run)} </dev/null >log 2>&1\n"
        'status=$?\necho "$status" >exit\nexit "$status"\n'
    )


def find_scheduler(remote: Remote) -> str | None:
    """Returns the name of the scheduler that answers there. If the machine's settings ask for one, it must answer."""
    wanted = remote.machine.scheduler
    found = schedulers.detect(remote.execute, wanted)
    if found is None and wanted:
        remedy = "If it needs a module, pass that as `--setup`; for a plain host, name no scheduler and no node type."
        raise Fault("scheduler", f"{schedulers.none_of(wanted)} answers on {remote.machine.name}.", remedy)
    return found


class Cluster(Launcher):
    def __init__(self, remote: Remote) -> None:
        super().__init__(remote)
        self._remote, self.machine, self.execute, self.poll_s = remote, remote.machine, remote.execute, POLL_S
        self._scheduler: Scheduler | None = None
        self._nodes: tuple[float, list[Node]] = (-_NODES_KEEP_S, [])
        self._queues: dict[str, Queue] = {}
        self._batches: dict[str, _Batch] = {}
        self._query_at, self._query_s = 0.0, QUERY_S[0]
        self._silence: str | None = None

    @property
    def scheduler(self) -> Scheduler:
        if self._scheduler is None:
            name: str | None = self.machine.scheduler
            if name not in schedulers.SCHEDULERS:
                name = find_scheduler(self._remote)
            self._scheduler = schedulers.SCHEDULERS[name or ""]()
        return self._scheduler

    def nodes(self, fresh: bool = True) -> list[Node]:
        if fresh or time.monotonic() - self._nodes[0] > _NODES_KEEP_S:
            try:
                self._nodes = (time.monotonic(), self.scheduler.nodes(self.execute, self.machine.queue))
            except Silent as silence:
                cause = f"The scheduler of {self.machine.name} does not answer: {silence}."
                raise Fault(
                    "scheduler", cause, "Try again later. If it needs a module, pass that as `--setup`."
                ) from None
            self._queues = self.scheduler.queues(self.execute)
            rows = node_types.node_types(self._nodes[1])
            registry.update(self.machine, node_types={row["node_type"]: node_types.type_has_gpu(row) for row in rows})
        return self._nodes[1]

    def placement(self, node_type: str | None, devices: Sequence[str] = ()) -> Placement:
        nodes, gpus_used = self.nodes(fresh=False), max(map(_gpus_used, devices), default=0)
        return node_types.place(nodes, node_type, self.machine, self._queues, gpus_used)

    def start(self, folder: str, request: Request) -> None:
        if request["task"] == "survey" and not request.get("node_type"):
            super().start(folder, request)
            return
        variants = request["variants"] if request["task"] == "profile" else []
        placement = self.placement(request.get("node_type"), [variant.get("device") or "" for variant in variants])
        command = self.scheduler.submit_command(self.machine, placement, _name(folder), folder)
        facts = self._remote.facts
        script = job_script(self.machine, facts["executable"], self._remote.worker, folder)
        built_for = {"python": facts["python"], "architecture": facts["architecture"]}
        self._call("stage", folder=folder, request={**request, "batch": built_for}, script=script, command=command)
        self._submit(folder, self._batches.setdefault(folder, _Batch()), unsure=False)

    def _submit(self, folder: str, batch: _Batch, unsure: bool) -> None:
        """Sets the job's id, or when to try again. After a submission without an answer, it may be queued already."""
        try:
            batch.id = self.scheduler.find(self.execute, _name(folder)) if unsure else None
            if batch.id:
                self._call("note_submitted", folder=folder, printed=batch.id)
                return
            answer = Answer(*self._call("submit", folder=folder))
        except Silent as silence:
            answer = Answer(1, "", f"cannot connect: {silence}")
        found = _JOB_ID.findall(answer.out)
        if answer.status == 0 and not found:
            # A site's wrapper may print the id in words of its own.
            with suppress(Silent):
                found = list(filter(None, [self.scheduler.find(self.execute, _name(folder))]))
            self._call("note_submitted", folder=folder, printed="".join(found))
        if answer.status == 0 and found:
            batch.id, self._query_s, self._query_at = found[-1], QUERY_S[0], time.monotonic() + QUERY_S[0]
        else:
            batch.state = State("queued", self._reason_to_retry(batch, answer.complaint))
            batch.retry_at = time.monotonic() + max(self._query_s, 2 * QUERY_S[0])

    def _reason_to_retry(self, batch: _Batch, complaint: str) -> str:
        """Returns why a refused job is submitted again later. A refusal that will not pass raises a Fault."""
        of_jobs = _JOB_LIMIT.search(complaint)
        if of_jobs or _RESOURCE_LIMIT.search(complaint):
            others = any(other.id and not other.over for other in self._batches.values())
            batch.grace = _GRACE if others else batch.grace - 1
            if batch.grace >= 0:
                return f"waiting for your other jobs, at the limit of {'jobs' if of_jobs else 'resources'} per user"
        if of_jobs:
            cause = f"You are at the limit of jobs per user on {self.machine.name}: {complaint}."
            raise Fault("scheduler", cause, "Wait for your other jobs, or cancel some.")
        if _NO_ANSWER.search(complaint):
            batch.grace = _GRACE
            return f"the scheduler does not answer: {complaint}; trying again"
        cause = f"The scheduler of {self.machine.name} rejected the job: {complaint}."
        remedy = (
            "Check its `--queue`, `--account`, `--walltime` and `--gpus`. "
            "A job asks for a whole node with its memory, and `--cores` makes that a share of one."
        )
        raise Fault("scheduler", cause, remedy)

    def _query(self) -> None:
        """Ask for the states of all jobs at once, and ever more rarely."""
        names = {batch.id: _name(folder) for folder, batch in self._batches.items() if batch.id and not batch.over}
        if not names or time.monotonic() < self._query_at:
            return
        self._query_s = min(QUERY_S[1], self._query_s * 1.5)
        try:
            states, self._silence = self.scheduler.states(self.execute, names), None
        except Silent as silence:
            self._silence = f"the scheduler does not answer ({silence}); still waiting"
        else:
            for batch in (batch for batch in self._batches.values() if batch.id in names):
                batch.state = states.get(batch.id or "", State("gone"))
                if batch.state.phase == "stuck":
                    self.execute(self.scheduler.cancel_command(batch.id or ""))
                if batch.state.phase in _ENDS:
                    batch.over = True
        self._query_at = time.monotonic() + self._query_s

    def _end(self, folder: str, batch: _Batch, seen: Json) -> tuple[str, bool] | None:
        """Returns why the job ended without results, and whether it was cancelled; or None while they may come."""
        phase = batch.state.phase if batch.state and batch.over else None
        said = seen["scheduler_log"]
        if phase in ("over", "gone"):
            # Slurm also tells its log, which outlasts its memory.
            told = {
                "TIME LIMIT": "walltime",
                "oom-kill": "memory",
                "oom_kill": "memory",
                "NODE FAILURE": "node",
                "CANCELLED AT": "cancelled",
            }
            phase = next((end for words, end in told.items() if words in said), phase)
        unexplained = phase in ("over", "gone") and seen["exit"] is None
        patience_s = LATE_FILES_S[0] if unexplained else LATE_FILES_S[1] if seen["started"] else 0
        if phase is None or float(self._call("over_for", folder=folder)) < patience_s:
            return None
        if seen["exit"] is not None and phase in ("over", "gone"):
            status = int(seen["exit"])
            return self._exit_reason(
                128 - status if 128 < status < 160 else status, seen["log"], seen["disk_full"]
            ), False
        hint = "" if seen["started"] or phase != "over" else f" Check that the nodes can see {self.machine.dir}."
        output = f" Its last output: {seen['log'].strip()}" if seen["log"].strip() else ""
        if batch.state and phase == "stuck":
            hint = f" The scheduler says: {batch.state.reason}."
        return f"The job {batch.id} on {self.machine.name} {_ENDS[phase]}{hint}{output}", phase == "cancelled"

    def watch(self, folder: str, offset: int) -> Seen:
        seen = self._call("watch_batch", folder=folder, offset=offset)
        if not seen["staged"]:
            return super().watch(folder, offset)
        batch = self._batches.setdefault(folder, _Batch())
        batch.id = batch.id or next(iter(_JOB_ID.findall(seen["submitted"])), None)
        events = seen["events"].encode("latin-1")
        if batch.id is None and not (batch.over or seen["started"]) and time.monotonic() >= batch.retry_at:
            try:
                self._submit(folder, batch, unsure=True)
            except Fault as fault:
                if fault.step != "scheduler":
                    raise
                return Seen(events, str(fault))
        self._query()
        end = None if events else self._end(folder, batch, seen)
        if end:
            return Seen(events, end[0], cancelled=end[1])
        if batch.over:
            return Seen(events, None, "it has left the queue; waiting for its files")
        if seen["started"]:
            return Seen(events, None, self._silence)
        reason = self._silence or (batch.state.reason if batch.state else "")
        return Seen(
            events, None, f"queued{f' as job {batch.id}' if batch.id else ''}{f' ({reason})' if reason else ''}"
        )

    def stop(self, folder: str) -> None:
        seen = self._call("watch_batch", folder=folder, offset=-1)
        batch = self._batches.setdefault(folder, _Batch())
        if not seen["staged"]:
            super().stop(folder)
        elif seen["exit"] is None and not batch.over:
            try:
                job_id = next(iter(_JOB_ID.findall(seen["submitted"])), None) or self.scheduler.find(
                    self.execute, _name(folder)
                )
            except Silent as silence:
                raise Error(f"The scheduler of {self.machine.name} does not answer: {silence}.") from None
            answer = self.execute(self.scheduler.cancel_command(job_id)) if job_id else Answer(0, "", "")
            if answer.status and _NO_ANSWER.search(answer.complaint):
                raise Error(f"The scheduler of {self.machine.name} does not answer: {answer.complaint}.")
            batch.over = True

    def discard(self, folder: str) -> None:
        # A worker that has sent its last result is about to end by itself.
        if not (self._batches.get(folder, _Batch()).over or self._call("await_exit", folder=folder)):
            self.stop(folder)
        super().discard(folder)
        self._batches.pop(folder, None)
