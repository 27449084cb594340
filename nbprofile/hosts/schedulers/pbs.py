"""The two dialects of PBS: Torque, which DevCloud ran, and PBS Pro with OpenPBS."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from .base import Answer, Execute, Node, Placement, Queue, Scheduler, Silent, State, number_of, output_of, seconds_of

if TYPE_CHECKING:
    from ..registry import Machine

_UNITS = {"b": 0, "kb": 10, "mb": 20, "gb": 30, "tb": 40}
_BROKEN = re.compile(r"down|offline|unknown|stale|maintenance")
_FORGOTTEN = re.compile(r"Unknown Job Id|Job has finished", re.IGNORECASE)
_AVAILABLE = "resources_available."
_NO_KINDS = {"arch", "host", "vnode"}
# Sites withdraw a resource of the server for a while, such as a file system or a licence, and that reads the same.
_NEVER = re.compile(r"Can Never Run(?!: Insufficient amount of server resource)")


def parse_blocks(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Reads what `pbsnodes` and `qstat -f` print: a title, and under it indented lines of `key = value`."""
    title = None
    values: dict[str, str] = {}
    # A long value goes on after a tab, in the middle of a word.
    for line in text.replace("\r\n", "\n").replace("\n\t", "").splitlines():
        if line[:1].strip():
            if title and values:
                yield title, values
            title, values = line.strip(), {}
        elif " = " in line:
            key, _, value = line.partition(" = ")
            values[key.strip()] = value.strip()
    if title and values:
        yield title, values


def _gigabytes(text: str | None) -> float | None:
    found = re.fullmatch(r"(\d+)([kmgt]?b)", (text or "").lower())
    return int(found[1]) * 2.0 ** (_UNITS[found[2]] - 30) if found else None


def _under(prefix: str, values: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def _properties(resources: Mapping[str, str]) -> tuple[str, ...]:
    """A site of PBS Pro marks its kinds of node with resources whose values are words."""
    return tuple(
        f"{key}={word}"
        for key, value in resources.items()
        for word in value.split(",")
        if key not in _NO_KINDS and word != "False" and not re.fullmatch(r"[\d.]*([kmgt]?[bw])?", word.lower())
    )


class _Pbs(Scheduler):
    family = "pbs"
    # How `qsub --version` tells the dialect. The qsub that comes with Slurm has neither form.
    _VERSION: str
    _HISTORY: tuple[str, ...] = ()
    # What the exit status of a job says, where it is not the script's own.
    _ENDS: Mapping[int, str]

    def _node(self, name: str, values: dict[str, str], free: bool, usable: bool) -> Node:
        raise NotImplementedError

    def _required(self, queue: Mapping[str, str]) -> Iterable[str]:
        """Returns the properties of the nodes on which a queue's jobs run."""
        raise NotImplementedError

    def _request(self, placement: Placement, chunk: str, own: str) -> list[str]:
        """Returns the words that ask for the node. The user adds `chunk` to them, and has the options `own`."""
        raise NotImplementedError

    def answers(self, execute: Execute) -> bool:
        answer = execute(["qsub", "--version"])
        return bool(re.search(self._VERSION, answer.out + answer.err))

    def parse_nodes(self, text: str) -> list[Node]:
        blocks = [(name, values) for name, values in parse_blocks(text) if "state" in values]
        return [
            self._node(
                name, values, values["state"] == "free" and not values.get("jobs"), not _BROKEN.search(values["state"])
            )
            for name, values in blocks
        ]

    def nodes(self, execute: Execute, queue: str | None) -> list[Node]:
        return self.parse_nodes(output_of(execute, ["pbsnodes", "-a"]))

    def queues(self, execute: Execute) -> dict[str, Queue]:
        server = next((values for _, values in parse_blocks(execute(["qstat", "-Bf"]).out)), {})
        found = {}
        for title, values in parse_blocks(execute(["qstat", "-Qf"]).out):
            name, most = title.removeprefix("Queue:").strip(), _under("resources_max.", {**server, **values})
            found[name] = Queue(
                is_default=name == server.get("default_queue"),
                cores=number_of(most.get("ncpus")),
                memory_gb=_gigabytes(most.get("mem")),
                properties=frozenset(self._required(values)),
            )
        return found

    def submit_command(self, machine: "Machine", placement: Placement, name: str, folder: str) -> list[str]:
        # The script writes its own log: PBS would deliver its output only after the end, and DevCloud adds a banner.
        command = ["qsub", "-N", name, "-S", "/bin/sh", "-r", "n", "-j", "oe", "-o", "/dev/null"]
        # PBS Pro refuses a chunk's resources, such as its memory, anywhere but in the select statement.
        chunk = "".join(word for word in machine.scheduler_options if word.startswith(":"))
        raw = [word for word in machine.scheduler_options if not word.startswith(":")]
        command += self._request(placement, chunk, " ".join(raw))
        options = [("-q", next(iter(placement.queues), None)), ("-A", machine.account)]
        options.append(("-l", machine.walltime and f"walltime={machine.walltime}"))
        command += [word for flag, value in options if value for word in (flag, value)]
        return [*command, *raw, f"{folder}/job.sh"]

    def find(self, execute: Execute, name: str) -> str | None:
        return next(iter(output_of(execute, ["qselect", "-N", name]).split()), None)

    def _state(self, values: Mapping[str, str]) -> State:
        letter, comment = values.get("job_state", ""), values.get("comment", "")
        if letter == "Q" and _NEVER.match(comment):
            return State("stuck", comment)
        if letter not in ("C", "F", "X"):
            return (
                State("running") if letter in ("R", "E", "B") else State("queued", "held" if letter == "H" else comment)
            )
        text = values.get("exit_status", values.get("Exit_status", ""))
        if not re.fullmatch(r"-?\d+", text):
            # It was deleted before it ran.
            return State("cancelled")
        used, allowed = (seconds_of(values.get(f"{side}.walltime"), 0) for side in ("resources_used", "Resource_List"))
        # A kill for its wall time and a qdel can both end it by a signal, which adds 256.
        by_signal = "walltime" if used and allowed and used >= allowed else "cancelled"
        return State(self._ENDS.get(int(text), by_signal if int(text) in (265, 271) else "over"), f"exit status {text}")

    def _qstat(self, execute: Execute, ids: list[str]) -> Answer:
        answer = execute(["qstat", *self._HISTORY, "-f", *ids])
        if self._HISTORY and "not configured to maintain job history" in answer.err:
            self._HISTORY = ()
            return self._qstat(execute, ids)
        return answer

    def states(self, execute: Execute, names: Mapping[str, str]) -> dict[str, State]:
        answer = self._qstat(execute, list(names))
        # The server may spell its own name at another length than qsub did.
        by_number = {job_id.partition(".")[0]: job_id for job_id in names}
        blocks = {
            title.removeprefix("Job Id:").strip().partition(".")[0]: values
            for title, values in parse_blocks(answer.out)
        }
        found = {by_number[number]: self._state(values) for number, values in blocks.items() if number in by_number}
        if answer.status and len(_FORGOTTEN.findall(answer.err)) < len(names) - len(found):
            raise Silent(answer.complaint)
        return found

    def cancel_command(self, job_id: str) -> list[str]:
        return ["qdel", job_id]


class Torque(_Pbs):
    title = "Torque"
    _VERSION = r"(?i)\A\s*version:"
    _ENDS: Mapping[int, str] = {
        -10: "memory",
        -11: "walltime",
        -12: "walltime",
        **dict.fromkeys((-1, -2, -3, -4), "node"),
    }

    def _node(self, name: str, values: dict[str, str], free: bool, usable: bool) -> Node:
        memory = re.search(r"physmem=(\w+)", values.get("status", ""))
        properties = tuple(filter(None, values.get("properties", "").split(",")))
        return Node(
            name,
            free,
            usable,
            number_of(values.get("np")),
            _gigabytes(memory and memory[1]),
            number_of(values.get("gpus")),
            properties,
        )

    def _required(self, queue: Mapping[str, str]) -> Iterable[str]:
        words = queue.get("resources_default.neednodes", "").split(":")
        return [word for word in words if word and not word.isdigit() and "=" not in word]

    def _request(self, placement: Placement, chunk: str, own: str) -> list[str]:
        which = {"node": placement.name, "property": f"1:{placement.name}"}.get(placement.kind or "", "1")
        gpus = f":gpus={placement.gpus}" if placement.gpus else ""
        # Torque hands out the slots that `np` counts, so a job that has them all shares the node with none. Only
        # a node with more slots than the others of its type needs -n, which Torque 2 lacks.
        uneven = placement.exclusive and len({node.cores for node in placement.nodes}) > 1
        return ["-l", f"nodes={which}:ppn={placement.cores}{gpus}{chunk}", *["-n"] * uneven]


class PbsPro(_Pbs):
    title = "PBS Pro"
    _VERSION = "pbs_version"
    _HISTORY = ("-x",)
    _ENDS: Mapping[int, str] = {
        **dict.fromkeys((-26, -27), "memory"),
        **dict.fromkeys((-28, -29), "walltime"),
        **dict.fromkeys((-1, -2, -3, -4, -11, -14, -20), "node"),
    }

    def _node(self, name: str, values: dict[str, str], free: bool, usable: bool) -> Node:
        has = _under(_AVAILABLE, values)
        return Node(
            name,
            free,
            usable,
            number_of(has.get("ncpus")),
            _gigabytes(has.get("mem")),
            number_of(has.get("ngpus")),
            _properties(has),
            tuple(filter(None, [values.get("queue")])),
        )

    def _required(self, queue: Mapping[str, str]) -> Iterable[str]:
        return _properties(_under("default_chunk.", queue))

    def _request(self, placement: Placement, chunk: str, own: str) -> list[str]:
        which = {"node": f":vnode={placement.name}", "property": f":{placement.name}"}.get(placement.kind or "", "")
        gpus = f":ngpus={placement.gpus}" if placement.gpus else ""
        # The cgroup hook gives a job that asks for no memory 256 MB.
        memory = f":mem={placement.memory_mb}mb" if placement.memory_mb and ":mem=" not in chunk else ""
        alone = ["-l", "place=exclhost"] if placement.exclusive and "place=" not in own else []
        return ["-l", f"select=1:ncpus={placement.cores}{gpus}{which}{memory}{chunk}", *alone]
