"""Slurm. It needs no accounting: squeue remembers a job for some minutes after its end."""

import re
from collections.abc import Mapping

from ..registry import Machine
from .base import Execute, Node, Placement, Silent, State

_FIELDS = "%N|%P|%t|%c|%m|%G|%f"
_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,(]+)?:(\d+)")
_WORKING = ("idle", "mix", "alloc", "comp", "plnd", "resv")
# Reasons for which a job would wait for ever.
_NEVER = ("PartitionConfig", "PartitionTimeLimit", "PartitionNodeLimit", "BadConstraints")
_PHASES = {
    **dict.fromkeys(("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "SUSPENDED"), "queued"),
    **dict.fromkeys(("RUNNING", "COMPLETING", "SIGNALING", "STAGE_OUT"), "running"),
    **{"TIMEOUT": "walltime", "DEADLINE": "walltime", "OUT_OF_MEMORY": "memory", "CANCELLED": "cancelled"},
    **{"PREEMPTED": "cancelled", "NODE_FAIL": "node", "BOOT_FAIL": "node"},
}


def _number(text: str) -> int | None:
    return int(text.rstrip("+")) if text.rstrip("+").isdigit() else None


def parse_nodes(text: str) -> list[Node]:
    """A node has a line for each of its partitions. The default one has a star, and comes first here."""
    found: dict[str, Node] = {}
    for fields in (line.strip().split("|") for line in text.splitlines()):
        if len(fields) == 7:
            name, partition, state, cores, memory, gres, features = fields
            earlier = found[name].partitions if name in found else ()
            memory_mb, answering = _number(memory), not state.endswith("*")
            found[name] = Node(
                name=name,
                free=answering and state.startswith("idle"),
                usable=answering and state.startswith(_WORKING),
                cores=_number(cores),
                memory_gb=round(memory_mb / 1024, 1) if memory_mb and memory_mb > 1 else None,
                gpus=sum(map(int, _GPUS.findall(gres))),
                properties=() if features == "(null)" else tuple(filter(None, features.split(","))),
                partitions=(partition[:-1], *earlier) if partition.endswith("*") else (*earlier, partition),
            )
    return list(found.values())


class Slurm:
    def nodes(self, execute: Execute) -> list[Node]:
        answer = execute(["sinfo", "--noheader", "--Node", f"--format={_FIELDS}"])
        if answer.status:
            raise Silent(answer.complaint)
        return parse_nodes(answer.out)

    def submit_command(self, machine: Machine, placement: Placement, name: str, folder: str) -> list[str]:
        # A feature or a node may lie outside the default partition.
        reachable = ",".join(dict.fromkeys(node.partitions[0] for node in placement.nodes)) if placement.kind else None
        options = {
            "job-name": name,
            "output": f"{folder.replace('%', '%%')}/scheduler.log",
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": placement.cores,
            "gres": placement.gpus and f"gpu:{placement.gpus}",
            "partition": placement.name if placement.kind == "partition" else machine.queue or reachable,
            "constraint": placement.kind == "property" and placement.name,
            "nodelist": placement.kind == "node" and placement.name,
            "account": machine.account,
            "time": machine.walltime,
        }
        flags = [f"--{option}={value}" for option, value in options.items() if value]
        return ["sbatch", "--parsable", "--no-requeue", *flags, *machine.scheduler_options, f"{folder}/job.sh"]

    @staticmethod
    def _ask(execute: Execute, names: list[str]) -> dict[str, State]:
        # Asking by id would be an error once a job is forgotten.
        answer = execute(["squeue", "--noheader", "--states=all", f"--name={','.join(names)}", "--format=%i|%T|%r"])
        if answer.status:
            raise Silent(answer.complaint)
        rows = [line.strip().split("|", 2) for line in answer.out.splitlines() if line.count("|") >= 2]
        return {
            id_: State("stuck" if why in _NEVER else _PHASES.get(state, "over"), "" if why == "None" else why)
            for id_, state, why in rows
        }

    def find(self, execute: Execute, name: str) -> str | None:
        return next(iter(self._ask(execute, [name])), None)

    def states(self, execute: Execute, names: Mapping[str, str]) -> dict[str, State]:
        return self._ask(execute, list(names.values()))

    def cancel_command(self, job_id: str) -> list[str]:
        return ["scancel", job_id]
