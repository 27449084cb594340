"""Slurm. It needs no accounting: squeue remembers a job for some minutes after its end."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from .base import Execute, Node, Placement, Queue, Scheduler, State, number_of, output_of, seconds_of

if TYPE_CHECKING:
    from ..registry import Machine

_FIELDS = "%N|%P|%t|%c|%m|%G|%f"
_GPUS = re.compile(r"(?:^|,)gpu(?::([^:,(]+))?:(\d+)")
_WORKING = ("idle", "mix", "alloc", "comp", "plnd", "resv")
# Reasons for which a job would wait for ever in a partition. Limits per user or group pass as other jobs end.
_NEVER = re.compile(
    r"Partition(Config|TimeLimit|NodeLimit)|BadConstraints|MaxMemPerLimit|(QOS|Account)NotAllowed"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+"
)
# sbatch refuses two options of one kind, so the user's take the place of ours.
_OWN_MEMORY = re.compile(r"--mem(-per-[cg]pu)?(=|$)")
_OWN_SHARING = re.compile(r"--exclusive|--oversubscribe|-s$")
_PHASES = {
    **dict.fromkeys(("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "SUSPENDED"), "queued"),
    **dict.fromkeys(("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT"), "running"),
    **{"TIMEOUT": "walltime", "DEADLINE": "walltime", "OUT_OF_MEMORY": "memory", "CANCELLED": "cancelled"},
    **{"PREEMPTED": "cancelled", "NODE_FAIL": "node", "BOOT_FAIL": "node"},
}


def _gigabytes(megabytes: str | None) -> float | None:
    return (number_of(megabytes) or 0) / 1024 or None


def _show(execute: Execute, what: str) -> Iterator[dict[str, str]]:
    for line in execute(["scontrol", "--all", "--oneliner", "show", what]).out.splitlines():
        # The last values are free text, such as a comment, and must not replace earlier ones.
        yield dict(reversed(re.findall(r"(\w+)=(\S*)", line)))


def _for_jobs(node: Node, details: Mapping[str, str]) -> Node:
    """Returns the node without the cores and the memory that it keeps for its system, which sinfo counts."""
    # Before CPUEfctv, which came with Slurm 22.05, the kept CPUs have to be counted.
    spans = re.findall(r"(\d+)(?:-(\d+))?", details.get("CPUSpecList", ""))
    kept = sum(int(last or first) - int(first) + 1 for first, last in spans) or math.prod(
        number_of(details.get(key)) or 0 for key in ("CoreSpecCount", "ThreadsPerCore")
    )
    return node._replace(
        cores=number_of(details.get("CPUEfctv")) or (node.cores and node.cores - kept),
        memory_gb=node.memory_gb and node.memory_gb - (_gigabytes(details.get("MemSpecLimit")) or 0),
    )


def parse_nodes(text: str) -> list[Node]:
    """A node has a line for each of its partitions. The default one has a star, and comes first here."""
    found: dict[str, Node] = {}
    for fields in (line.strip().split("|") for line in text.splitlines()):
        if len(fields) == 7:
            name, partition, state, cores, memory, gres, features = fields
            earlier = found[name].partitions if name in found else ()
            memory_mb, answering = number_of(memory), not state.endswith("*")
            found[name] = Node(
                name=name,
                free=answering and state.startswith("idle"),
                usable=answering and state.startswith(_WORKING),
                cores=number_of(cores),
                memory_gb=memory_mb / 1024 if memory_mb and memory_mb > 1 else None,
                gpus=sum(int(count) for _, count in _GPUS.findall(gres)),
                properties=() if features == "(null)" else tuple(filter(None, features.split(","))),
                partitions=(partition[:-1], *earlier) if partition.endswith("*") else (*earlier, partition),
                gpu_models=tuple(model for model, _ in _GPUS.findall(gres) if model),
            )
    return list(found.values())


class Slurm(Scheduler):
    title = "Slurm"

    def answers(self, execute: Execute) -> bool:
        return execute(["sinfo", "--noheader", "--summarize"]).status == 0

    def nodes(self, execute: Execute, queue: str | None) -> list[Node]:
        command = ["sinfo", "--noheader", "--Node", f"--format={_FIELDS}"]
        text = output_of(execute, command)
        # A hidden partition is listed when it is named. --all would add those that the user may not use.
        listed = {partition for node in parse_nodes(text) for partition in node.partitions}
        if hidden := [name for name in (queue or "").split(",") if name and name not in listed]:
            text += output_of(execute, [*command, f"--partition={','.join(hidden)}"])
        details = {values.get("NodeName"): values for values in _show(execute, "node")}
        return [_for_jobs(node, details.get(node.name, {})) for node in parse_nodes(text)]

    def queues(self, execute: Execute) -> dict[str, Queue]:
        keys = ("MaxMemPerNode", "MaxMemPerCPU")
        config = dict(re.findall(r"^(\w+) += (\S+)", execute(["scontrol", "show", "config"]).out, re.MULTILINE))
        found = {}
        for values in _show(execute, "partition"):
            # A partition without a limit of its own has the cluster's.
            limits = values if any(_gigabytes(values.get(key)) for key in keys) else config
            found[values.get("PartitionName", "")] = Queue(
                is_default=values.get("Default") == "YES",
                cores=number_of(values.get("MaxCPUsPerNode")),
                memory_gb=_gigabytes(limits.get("MaxMemPerNode")),
                memory_gb_per_core=_gigabytes(limits.get("MaxMemPerCPU")),
            )
        return found

    def submit_command(self, machine: "Machine", placement: Placement, name: str, folder: str) -> list[str]:
        own = machine.scheduler_options
        options = {
            "job-name": name,
            "output": f"{folder.replace('%', '%%')}/scheduler.log",
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": placement.cores,
            # Not 0, which stands for all of the node's, but is rejected where memory has a limit.
            "mem": not any(map(_OWN_MEMORY.match, own)) and placement.memory_mb,
            "gres": placement.gpus and f"gpu:{placement.gpus}",
            "partition": ",".join(placement.queues),
            "constraint": placement.kind == "property" and placement.name,
            "nodelist": placement.kind == "node" and placement.name,
            "account": machine.account,
            "time": machine.walltime,
        }
        flags = [f"--{option}={value}" for option, value in options.items() if value]
        if placement.exclusive and not any(map(_OWN_SHARING.match, own)):
            flags.append("--exclusive")
        return ["sbatch", "--parsable", "--no-requeue", *flags, *own, f"{folder}/job.sh"]

    @staticmethod
    def _fits_another(execute: Execute, partitions: str, time_limit: str, cpus: str) -> bool:
        """A job that lists several partitions shows the reason of only one, which may be one that it does not need."""
        if "," not in partitions:
            return False
        command = ["sinfo", "--noheader", "--exact", f"--partition={partitions}", "--format=%l|%c|%B"]
        rows = [line.strip().split("|") for line in output_of(execute, command).splitlines() if line.count("|") == 2]
        # A job without a time limit of its own gets that of the partition in which it starts.
        seconds = 0 if time_limit in ("NOT_SET", "Partition_Limit") else seconds_of(time_limit)
        return any(
            seconds <= seconds_of(most_time)
            and all((number_of(cpus) or 0) <= (number_of(most) or math.inf) for most in rest)
            for most_time, *rest in rows
        )

    def _ask(self, execute: Execute, names: list[str]) -> dict[str, State]:
        # Asking by id would be an error once a job is forgotten. Without --all, hidden partitions are left out.
        which = ["--all", "--states=all", f"--name={','.join(names)}"]
        found = {}
        for line in output_of(execute, ["squeue", "--noheader", *which, "--format=%i|%T|%P|%l|%C|%r"]).splitlines():
            if line.count("|") >= 5:
                job_id, state, partitions, time_limit, cpus, why = line.strip().split("|", 5)
                refused = state == "PENDING" and _NEVER.fullmatch(why)
                stuck = refused and not self._fits_another(execute, partitions, time_limit, cpus)
                found[job_id] = State("stuck" if stuck else _PHASES.get(state, "over"), "" if why == "None" else why)
        return found

    def find(self, execute: Execute, name: str) -> str | None:
        return next(iter(self._ask(execute, [name])), None)

    def states(self, execute: Execute, names: Mapping[str, str]) -> dict[str, State]:
        return self._ask(execute, list(names.values()))

    def cancel_command(self, job_id: str) -> list[str]:
        return ["scancel", job_id]
