"""TensorFlow's timeline: a process per device and stream, and an event per node and step."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from ..analysis.phrases import count, ms
from ..worker.shared.timelines import Bar, timeline_of
from .events import Events
from .profile import Profile, kernel
from .source import Source, Unreadable

_DEVICE = re.compile(r"(cpu|gpu|tpu):(\d+)", re.IGNORECASE)
_COPIES = ("MEMCPY", "Memcpy")


class _Details(msgspec.Struct, gc=False):
    name: str = ""


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    ts: float = 0
    dur: Annotated[float, msgspec.Meta(ge=0)] = 0
    args: _Details | None = None


@dataclass(slots=True)
class _Node:
    name: str
    op: str
    process: str
    # Of each of its executions. In arrays they take little memory.
    starts_us: "array[float]" = field(default_factory=lambda: array("d"))
    durations_us: "array[float]" = field(default_factory=lambda: array("d"))

    @property
    def total_us(self) -> float:
        return sum(self.durations_us)

    @property
    def times(self) -> int:
        return len(self.starts_us)


def _nodes(events: Events[_Event]) -> list[_Node]:
    # Merged timelines may use one number for different processes, so an event goes by the latest name.
    processes: dict[int | str, str] = {}
    nodes: dict[tuple[int | str, str], _Node] = {}
    for batch in events:
        for event in batch:
            if event.ph == "X" and event.cat == "Op" and event.args:
                key = (processes.get(event.pid, event.pid), event.args.name)
                if key not in nodes:
                    nodes[key] = _Node(event.args.name, event.name, "")
                node = nodes[key]
                node.starts_us.append(event.ts)
                node.durations_us.append(event.dur)
            elif event.name == "process_name" and event.args:
                processes[event.pid] = event.args.name
    for (process, _), node in nodes.items():
        node.process = str(processes.get(process, process))
    return sorted(nodes.values(), key=lambda node: node.starts_us[0])


def _device(node: _Node) -> str | None:
    found = _DEVICE.search(node.process)
    return found and found[1].upper() + (f".{found[2]}" if int(found[2]) else "")


def _steps(nodes: list[_Node]) -> int:
    """Nothing marks a step, but each begins with _SOURCE. A loop repeats only some of the nodes."""
    starts = [node.times for node in nodes if node.name == "_SOURCE"]
    return min(starts) if starts else math.gcd(*(node.times for node in nodes))


def _last_step(nodes: list[_Node], steps: int, are_rows: bool) -> Iterator[Bar]:
    for node in nodes:
        executions = sorted(zip(node.starts_us, node.durations_us, strict=True))
        stream = re.search(r"/(stream:\w+|memcpy)", node.process)
        track = f"{_device(node)} {stream[1].replace(':', ' ')}" if stream else "CPU"
        for start_us, duration_us in executions[node.times - node.times // steps :]:
            yield Bar(start_us, duration_us, node.name, track, node.name if are_rows else None)


def read(source: Source) -> Profile:
    events = Events(source, _Event)
    nodes = _nodes(events)
    if not nodes:
        raise Unreadable("is a timeline without operations. Run the session with `trace_level=FULL_TRACE`.")
    # A GPU's work is listed under its own stream, under stream:all, and as the host's launch.
    streams = [node for node in nodes if "/stream:" in node.process or "/memcpy" in node.process]
    on_gpu = [node for node in streams if "/stream:all" in node.process] or streams
    on_host = [node for node in nodes if "/stream:" not in node.process and "/memcpy" not in node.process]
    # TensorFlow 2's tracer lists the host's threads once more.
    on_host = [node for node in on_host if not node.process.startswith("/host:")] or on_host
    steps = _steps(on_host or on_gpu)
    launches = {node.name: node.total_us / 1e3 / steps for node in on_host if on_gpu}
    kernels = [
        kernel(
            node.name,
            node.op,
            node.total_us / 1e3 / steps,
            device=_device(node),
            host_ms=launches.get(node.name),
            inserted=node.op.startswith(_COPIES),
        )
        for node in on_gpu or on_host
    ]
    profile = Profile("TensorFlow timeline", "tensorflow", kernels)
    profile.timeline = timeline_of([*_last_step(on_host, steps, not on_gpu), *_last_step(on_gpu, steps, True)])
    on_cpu = [node for node in on_host if _device(node) == "CPU" and not node.name.startswith("_")]
    if on_gpu and on_cpu:
        profile.notes["host_layers"] = (
            f"The rows are the GPU's work. Besides, {count(len(on_cpu), 'operation')} ran on the CPU for "
            f"{ms(sum(node.total_us for node in on_cpu) / 1e3 / steps)}, most in "
            f"{max(on_cpu, key=lambda node: node.total_us).name}."
        )
    elif not on_gpu and any((each["device"] or "").startswith("GPU") for each in kernels):
        profile.notes["host_times"] = (
            "The timeline holds no GPU streams, so a GPU layer's time is only that of its launch. "
            "Record it again with CUPTI on the library path."
        )
    events.note_open_end(profile)
    return profile
