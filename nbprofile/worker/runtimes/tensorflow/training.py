"""Reads the training steps in a trace of TensorFlow's profiler, and tells each operation's phase and layer."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tensorflow.python.eager import context
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from ...shared.json_types import Json
from ...shared.measurements import RuntimeKernel
from ...shared.timelines import Bar
from .executions import OPERATION, Execution, Totals, original_name

# The name of the event that the capture puts around a step, before its number.
STEP = "nbprofile step "
_CALLED = "EagerLocalExecute: __inference_"
_BACKWARD = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)/")
_LOSS = re.compile(r"(?:^|/)(compile_loss)/")
_INLINED = re.compile(r"^.*PartitionedCall(_\d+)?/")
# Most of a trace's events, which would take seconds to read.
_NOT_NEEDED = ("ThreadpoolListener::", "Memory", "ExecutorPropagateOutputs", "ExecutorState::ScheduleReady")
_XLA = {"XlaLaunch", "XlaLaunchV2", "_XlaRun"}

Phase = Literal["forward", "backward", "optimizer"]


class _Event(NamedTuple):
    start_ms: float
    time_ms: float
    name: str
    stats: Json


def _events(plane: Any, line: Any) -> list[_Event]:
    names = plane.stat_metadata

    def value(stat: Any) -> Any:
        kind = stat.WhichOneof("value")
        return names[stat.ref_value].name if kind == "ref_value" else kind and getattr(stat, kind)

    titles = {key: about.name for key, about in plane.event_metadata.items()}
    found = [
        _Event(
            line.timestamp_ns / 1e6 + event.offset_ps / 1e9,
            event.duration_ps / 1e9,
            titles[event.metadata_id],
            {names[stat.metadata_id].name: value(stat) for stat in event.stats},
        )
        for event in line.events
        if not titles[event.metadata_id].startswith(_NOT_NEEDED)
    ]
    return sorted(found, key=lambda event: (event.start_ms, -event.time_ms))


def _during(outer: _Event, events: Sequence[_Event]) -> Sequence[_Event]:
    first, last = (bisect.bisect(events, (at_ms,)) for at_ms in (outer.start_ms, outer.start_ms + outer.time_ms))
    return events[first:last]


def _executions(step: _Event, runs: set[int], threads: Sequence[Sequence[_Event]]) -> list[tuple[Execution, int]]:
    """The executions of these runs, each with its thread. The input pipeline uses the same threads meanwhile."""
    # A task that runs inside another would be listed under both.
    found = {}
    for thread, events in enumerate(threads):
        for task in _during(step, events):
            if task.name == "ExecutorState::Process" and task.stats.get("id") in runs:
                for start_ms, time_ms, name, _ in _during(task, events):
                    if named := OPERATION.fullmatch(name):
                        found[named[1], start_ms] = (
                            Execution(named[1], named[2], "CPU", start_ms, time_ms, time_ms),
                            thread,
                        )
    return list(found.values())


def _bars(
    step: _Event, executions: Sequence[tuple[Execution, int]], streams: Sequence[tuple[str, Sequence[_Event]]]
) -> list[Bar]:
    bars = [Bar(each.start_ms * 1e3, each.host_ms * 1e3, each.name, thread, each.name) for each, thread in executions]
    for number, (device, events) in enumerate(streams):
        for event in _during(step, events):
            kernel = (event.stats.get("tf_op") or event.name).partition(":")[0]
            bars.append(Bar(event.start_ms * 1e3, event.time_ms * 1e3, event.name, f"{device} stream {number}", kernel))
    return bars


def _gpu_work(step: _Event, streams: Sequence[tuple[str, Sequence[_Event]]]) -> Iterator[tuple[str, str, str, float]]:
    for device, events in streams:
        for event in _during(step, events):
            yield event.stats.get("tf_op") or event.name, device, event.name, event.time_ms


def _lost_kernels(step: _Event, threads: Sequence[Sequence[_Event]], recorded: set[Any]) -> bool:
    """Whether it launched a kernel that is not among those that were recorded on a GPU."""
    launches = (event for events in threads for event in _during(step, events) if "LaunchKernel" in event.name)
    return any(launch.stats.get("correlation_id") not in recorded for launch in launches)


class Steps:
    """The steps of one model."""

    def __init__(self, optimizers: Sequence[str]) -> None:
        self.totals, self.incomplete = Totals(), 0
        # Of each step.
        self.bars: list[list[Bar]] = []
        self._optimizer = re.compile(rf"(?:^|/)({'|'.join(map(re.escape, optimizers))})(?:_\d+)?/")
        self._functions: set[str] = set()
        self._phases: dict[str, Phase] = {}

    def read(self, trace: bytes, finished: set[int], gpus: Sequence[str]) -> None:
        """Add the steps of these numbers, unless their function was traced again, as for a last, smaller batch."""
        threads, streams = [], []
        for plane in xplane_pb2.XSpace.FromString(trace).planes:
            if plane.name == "/host:CPU":
                threads += [_events(plane, line) for line in plane.lines]
            elif plane.name.startswith("/device:GPU:"):
                # The other lines repeat the streams' work, by operation and by scope.
                lines = [line for line in plane.lines if line.name.startswith("Stream #")]
                streams += [(gpus[int(plane.name.rpartition(":")[2])], _events(plane, line)) for line in lines]
        recorded = {event.stats.get("correlation_id") for _, events in streams for event in events}
        wanted = {f"{STEP}{number}" for number in finished}
        for events in threads:
            for step in (event for event in events if event.name in wanted):
                own = _during(step, events)
                if any(str(event.stats.get("tf_function_call")).startswith("traced") for event in own):
                    continue
                # A step with no work at all on the GPU may have come after the tracer's buffers were full.
                if _lost_kernels(step, threads, recorded) or (recorded and not any(_gpu_work(step, streams))):
                    self.incomplete += 1
                    continue
                runs = {event.stats["id"] for event in own if event.name == "FunctionRun"}
                executions = _executions(step, runs, threads)
                self.totals.add_call((execution for execution, _ in executions), _gpu_work(step, streams))
                self.bars.append(_bars(step, executions, streams))
                for event in own:
                    if event.name.startswith(_CALLED):
                        self._read_function(event.name.partition(" ")[2])

    def _scoped_phase(self, name: str) -> Phase | None:
        return "backward" if _BACKWARD.search(name) else "optimizer" if self._optimizer.match(name) else None

    def _read_function(self, name: str) -> None:
        """Sums of gradients and custom gradients have no scope, but a function lists its nodes as they were made."""
        if name in self._functions or not context.context().has_function(name):
            return
        self._functions.add(name)
        nodes = context.context().get_function_def(name).node_def
        last_update = max(
            (n for n, node in enumerate(nodes) if self._scoped_phase(node.name) == "optimizer"), default=-1
        )
        phase: Phase = "forward"
        phases = {}
        for position, node in enumerate(nodes):
            phase = self._scoped_phase(node.name) or ("forward" if position > last_update >= 0 else phase)
            phases[node.name] = phase
            for attribute in node.attr.values():
                if attribute.func.name:
                    self._read_function(attribute.func.name)
        if "backward" in phases.values():
            self._phases.update(phases)

    def _phase(self, name: str) -> Phase:
        if _BACKWARD.search(name):
            return "backward"
        # What was inlined into a node starts with its name, after those of the functions around the step.
        parts = name.split("/")
        own = [_INLINED.sub("", name), *("/".join(parts[:end]) for end in range(len(parts), 0, -1))]
        found = next((self._phases[each] for each in own if each in self._phases), None)
        return found or ("optimizer" if self._optimizer.search(name) else "forward")

    def has_xla(self) -> bool:
        return any(total.first.op in _XLA for total in self.totals.by_name.values())

    def kernels(self, scopes: Mapping[str, str]) -> list[RuntimeKernel]:
        """`scopes` holds the name of the layer that opened each scope."""
        kernels = self.totals.kernels()
        deepest_first = sorted(scopes, key=len, reverse=True)
        for kernel in kernels:
            # This profiler's events cost next to nothing within an operation, unlike a session's step stats.
            kernel.pop("events", None)
            name = original_name(kernel["name"])
            kernel["phase"] = self._phase(name)
            named = self._optimizer.search(name) if kernel["phase"] == "optimizer" else _LOSS.search(name)
            layer = next((scopes[scope] for scope in deepest_first if f"/{scope}/" in f"/{name}"), None)
            kernel["origins"], kernel["part_of"] = [kernel["name"]], named[1] if named else layer or kernel["name"]
            if kernel["op"].startswith("Iterator"):
                # It waits for the next batch.
                del kernel["phase"]
        return kernels
