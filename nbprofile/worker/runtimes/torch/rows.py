"""From the profiler's nested events to rows that count each moment once.

A row is one of PyTorch's own modules, or an operation that another module calls itself.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...protocol import note
from ...shared.json_types import Json
from .. import tf32
from .naming import Namer, Scope, operation, shared_op
from .spans import FUNCTION, LOST, MODULE, TRANSFER, Event
from .trees import Tree, trees

TO_DEVICE, TO_HOST = "CopyToDevice", "CopyToHost"
LOSS, OPTIMIZER, UNKNOWN = "loss", "optimizer", "(unknown layer)"
_BACKWARD = "autograd::engine::evaluate_function: "
_COLLECTIVES = ("gloo:", "nccl")
# What the GPU's profiler records of its own work. The first delays the host.
_OVERHEADS = (
    "Activity Buffer Request",
    "Command Buffer Full",
    "Runtime Triggered Module Loading",
    "Lazy Function Loading",
)
# On the CPU, a row begins where the one before it ended, since calling it is part of its cost. Of a longer gap than
# this, the rest is the model's own Python.
_LONGEST_DISPATCH_NS = 20_000
# A module's span is opened in Python, and costs as much as this many events of PyTorch's own.
_EVENTS_PER_SPAN = 8
_PHASES = ("forward", "backward", "optimizer")


@dataclass
class _Sample:
    """A row in one call of its model."""

    host_ns: int = 0
    device_ns: int = 0
    # The profiler's events, whose cost is part of `host_ns`.
    events: int = 0
    lost_kernels: bool = False


@dataclass
class Row:
    op: str
    samples: dict[int, _Sample] = field(default_factory=lambda: defaultdict(_Sample))
    device: str | None = None
    # The time in each operation or GPU kernel.
    parts: Counter[str] = field(default_factory=Counter)
    # While the graph is traced: the numbers of the Python calls that it made, or that made it.
    functions: list[int] = field(default_factory=list)


class _Layer(NamedTuple):
    model: str
    name: str
    op: str
    # Which call of the model it is in.
    call: int


# A model, a layer and a phase.
Key = tuple[str, str, str]
# A node of autograd: its thread and its number.
_Node = tuple[int, int]
# What a forward row ran: a module's path, or the name of an operation's event.
_Source = str


def typical(values: Iterable[float]) -> float:
    """The mean of the middle half. Like the latency, it leaves out stalls, and the first calls under the profiler."""
    ordered = sorted(values)
    quarter = (len(ordered) + 1) // 4
    return statistics.fmean(ordered[quarter : len(ordered) - quarter])


def _covered_ns(events: Sequence[Event]) -> int:
    total = reached = 0
    for event in sorted(events, key=lambda event: event.start_ns):
        total += max(0, event.end_ns - max(reached, event.start_ns))
        reached = max(reached, event.end_ns)
    return total


def _number(event: Event, prefix: str) -> int | None:
    return int(event.name[len(prefix) :]) if event.name.startswith(prefix) else None


class Rows:
    """Gathers all the recordings that it is given. `whole` holds the scopes that must not be split."""

    def __init__(self, scopes: Sequence[Scope], whole: Collection[Scope] = ()) -> None:
        self._scopes, self.whole = scopes, set(whole)
        self.rows: dict[Key, Row] = {}
        self.calls: Counter[str] = Counter()
        self.communication_ns = 0
        # For each model, how many modules its calls have called, themselves included.
        self.module_calls: Counter[str] = Counter()
        # The numbers of autograd's nodes that calls made which were not profiled.
        self.unprofiled_nodes: list[range] = []
        # For each model, the calls that a backward pass came back to, and the optimizer's steps.
        self._trained: dict[str, set[int]] = defaultdict(set)
        self._steps: Counter[str] = Counter()

    def add(self, events: Sequence[Event]) -> None:
        # Collectives run beside the backward pass. On a GPU, the host's event is only the launch.
        collectives = [event for event in events if event.name.startswith(_COLLECTIVES)]
        self.communication_ns += _covered_ns([event for event in collectives if event.device] or collectives)
        events = [event for event in events if not event.name.startswith(_COLLECTIVES)]
        self._launched = defaultdict(list)
        for event in (event for event in events if event.device):
            self._launched[event.correlation].append(event)
        self._on_gpu = bool(self._launched)
        self._causes: dict[_Node, _Layer] = {}
        # Operations outside any model count only if a backward pass comes back to them.
        self._outside: dict[_Node, Tree] = {}
        self._last: _Layer | None = None
        # On each thread, the moment before which all time is given out.
        self._reached_ns: dict[int, int] = {}
        # The forward rows of each call of each model, in order.
        self._forward: dict[tuple[str, int], list[tuple[_Source, _Layer]]] = defaultdict(list)
        for tree in trees([event for event in events if not event.device]):
            self._top(tree)

    def _book(self, tree: Tree, layer: _Layer, phase: str, function: int | None = None) -> None:
        row = self.rows.setdefault((layer.model, layer.name, phase), Row(layer.op))
        sample = row.samples[layer.call]
        sample.host_ns += tree.event.time_ns
        if not self._on_gpu:
            since_ns = tree.event.start_ns - self._reached_ns.get(tree.event.thread, tree.event.start_ns)
            sample.host_ns += min(max(0, since_ns), _LONGEST_DISPATCH_NS)
            self._reach(tree.event.thread, tree.event.end_ns)
        row.functions += [] if function is None else [function]
        if phase == "forward":
            self._forward[layer.model, layer.call].append((self._source(tree), layer))
        for event in tree.walk():
            sample.events += _EVENTS_PER_SPAN if event.name.startswith(MODULE) else 1
            # The profiler's own events have their parent's id, whose kernels must not count again.
            for kernel in self._launched.pop(event.correlation, ()) if event.correlation else ():
                if kernel.name == LOST:
                    sample.lost_kernels = True
                else:
                    sample.device_ns += kernel.time_ns
                    row.device = kernel.device
                    row.parts[kernel.name] += kernel.time_ns
            if event.name == _OVERHEADS[0]:
                sample.host_ns -= event.time_ns
            if (number := _number(event, FUNCTION)) is not None:
                row.functions.append(number)
            # Operations that make no node carry the next one's number, so the last to carry it is its maker.
            if event.sequence >= 0 and not event.maker and not event.name.startswith(_BACKWARD):
                self._causes[event.thread, event.sequence] = layer
                self._outside.pop((event.thread, event.sequence), None)
        if not self._on_gpu and "::" in (main := tree.main_operation()).name:
            row.parts[main.name] += main.time_ns
        self._last = layer

    def _reach(self, thread: int, moment_ns: int) -> None:
        self._reached_ns[thread] = max(moment_ns, self._reached_ns.get(thread, 0))

    def _source(self, tree: Tree) -> _Source:
        number = _number(tree.event, MODULE)
        return tree.event.name if number is None else self._scopes[number].path

    def _is_layer(self, tree: Tree) -> bool:
        """Whether it is the span of a module that is one row."""
        number = _number(tree.event, MODULE)
        if number is None:
            return False
        return self._scopes[number] in self.whole or (self._scopes[number].is_layer and not tree.holds(MODULE))

    def _top(self, tree: Tree) -> None:
        name, number = tree.event.name, _number(tree.event, MODULE)
        if number is not None:
            self.calls[self._scopes[number].model] += 1
            self._reach(tree.event.thread, tree.event.start_ns)
            self._module(tree, self._scopes[number], Namer())
        elif name.startswith(_BACKWARD):
            self._backward(tree)
        elif name.startswith("Optimizer."):
            self._optimizer(tree)
        elif name.startswith(TRANSFER):
            op, _, tensor = name.removeprefix(TRANSFER).partition(" ")
            # Inputs are copied before the model is called.
            self._book(tree, _Layer("", f"{tensor} ({op})", op, self.calls[""] + (op == TO_DEVICE)), "forward")
        elif tree.event.is_mark or tree.holds(MODULE):
            for child in tree.children:
                self._top(child)
        else:
            self._outside.update({(event.thread, event.sequence): tree for event in tree.walk() if event.sequence >= 0})

    def _optimizer(self, tree: Tree) -> None:
        """A step may be given a closure, which runs the model and the backward pass."""

        def is_closures(part: Tree) -> bool:
            return any(event.sequence >= 0 or event.name.startswith((MODULE, _BACKWARD)) for event in part.walk())

        kind = tree.event.name.partition("#")[2].partition(".")[0]
        for part in tree.children if is_closures(tree) else [tree]:
            if is_closures(part):
                self._top(part)
            elif self._last:
                self._book(part, self._last._replace(name=OPTIMIZER, op=kind), "optimizer")
        if self._last and tree.event.name.startswith("Optimizer.step"):
            self._steps[self._last.model] += 1

    def _backward(self, tree: Tree) -> None:
        if self._last is None:
            return
        named = max(
            [tree.event, *(child.event for child in tree.children[:1] if child.event.maker)], key=lambda e: e.sequence
        )
        if any(named.sequence in numbers for numbers in self.unprofiled_nodes):
            return
        # An operation on a view makes a few nodes, of which only the first has its number.
        nodes = [(named.maker, number) for number in range(named.sequence, max(-1, named.sequence - 4), -1)]
        node = next((node for node in nodes if node in self._causes or node in self._outside), None)
        if node in self._outside:
            self._book(self._outside[node], self._last._replace(name=LOSS, op="Loss"), "forward")
        # AccumulateGrad has no number, and runs right after the node that computed its gradient.
        cause = self._last if tree.event.name.endswith("AccumulateGrad") else node and self._causes.get(node)
        cause = cause or self._last._replace(name=UNKNOWN, op="Backward")
        self._trained[cause.model].update([] if cause.name in (LOSS, UNKNOWN) else [cause.call])
        self._book(self._without_recomputation(tree, cause), cause, "backward")

    def _without_recomputation(self, tree: Tree, cause: _Layer) -> Tree:
        """Checkpointing runs a block again within one node of the backward pass, and may run its backward pass there.

        Each layer is given its own part of that, and the rest is returned.
        """

        def is_repeated(part: Tree) -> bool:
            is_forward = part.event.name.startswith("aten::") and part.event.sequence >= 0
            return is_forward or self._is_layer(part) or part.event.name.startswith(_BACKWARD)

        parts, rest = tree.split(is_repeated)
        if not parts:
            return tree
        self._reach(tree.event.thread, tree.event.end_ns)
        forward = self._forward[cause.model, cause.call]
        # The block ends at or near the layer whose node this is, so it is followed backwards from there.
        position = max((at for at, (_, layer) in enumerate(forward) if layer == cause), default=0)
        passes = [part for part in parts if part.event.name.startswith(_BACKWARD)]
        for part in reversed([part for part in parts if not part.event.name.startswith(_BACKWARD)]):
            source = self._source(part)
            near = range(len(forward)) if self._is_layer(part) else range(max(0, position - 2), position + 1)
            alike = [at for at in near if at < len(forward) and forward[at][0] == source]
            found = min(alike, key=lambda at: abs(at - position), default=None)
            self._book(part, cause if found is None else forward[found][1], "backward")
            position = position if found is None else found - 1
        for part in passes:
            self._backward(part)
        return rest

    def _layer(self, scope: Scope, name: str, op: str) -> _Layer:
        return _Layer(scope.model, name, op, self.calls[scope.model])

    def _module(self, tree: Tree, scope: Scope, namer: Namer) -> None:
        self.module_calls[scope.model] += 1
        if self._is_layer(tree):
            self.whole.add(scope)
            self._book(tree, self._layer(scope, namer.layer(scope), scope.kind), "forward")
        else:
            self._inside(tree, scope, namer, None)

    def _inside(self, tree: Tree, scope: Scope, namer: Namer, function: int | None) -> None:
        for child in tree.children:
            event = child.event
            if (number := _number(event, MODULE)) is not None:
                self._module(child, self._scopes[number], namer)
            elif (number := _number(event, FUNCTION)) is not None:
                self._inside(child, scope, namer, number)
            # TorchScript wraps its operations in one called "forward".
            elif event.is_mark or event.name == "forward":
                self._inside(child, scope, namer, function)
            # An autograd function that runs modules, as reentrant checkpointing does.
            elif child.holds(MODULE):
                self._inside(child, scope, namer, function)
                self._causes.update({(event.thread, event.sequence): self._last} if self._last else {})
            elif event.name not in _OVERHEADS:
                op = operation(event.name)
                self._book(child, self._layer(scope, namer.functional(scope, op), op), "forward", function)
        # Triton and extensions launch kernels without any operation.
        if tree.event.correlation and tree.event.correlation in self._launched:
            launch = Tree(tree.event._replace(end_ns=tree.event.start_ns), [])
            self._book(launch, self._layer(scope, namer.functional(scope, "own_kernels"), "own_kernels"), "forward")

    def kernels(self, model: str, device: str, trains: bool, precisions: Mapping[str, str] | None = None) -> list[Json]:
        """A model's rows for one call, as Session.kernels gives them. `precisions` are those of their results."""
        found, times = [], {"backward": len(self._trained[model]), "optimizer": self._steps[model]}
        own = [(key, row) for key, row in self.rows.items() if key[0] == model]
        on_device = any(row.device for _, row in own)
        for (_, name, phase), row in sorted(own, key=lambda item: _PHASES.index(item[0][2])):
            # A loop of the user's may call a model more often than it trains it.
            ran = times.get("backward" if row.op == "Loss" else phase) or self.calls[model]
            samples = row.samples.values()
            # A row may be missing from some calls.
            presence = len(samples) / ran
            host_ms = typical(sample.host_ns for sample in samples) * presence / 1e6
            kernel: Json = {
                "name": name,
                "op": row.op,
                "kernel": max(row.parts, key=row.parts.__getitem__, default=None),
                "precision": tf32.precision((precisions or {}).get(name), row.parts),
            }
            if device == "CPU":
                events = typical(sample.events for sample in samples) * presence
                kernel.update(device=device, time_ms=host_ms, host_ms=None, events=events)
            else:
                complete = [sample.device_ns for sample in samples if on_device and not sample.lost_kernels]
                time_ms = typical(complete) * presence / 1e6 if complete else None
                kernel.update(device=row.device or device, time_ms=time_ms, host_ms=host_ms)
                if not complete and kernel["precision"] == "fp32":
                    # Only its kernels would tell FP32 from TF32.
                    kernel["precision"] = None
            origin = name.removesuffix(f" ({row.op})")
            kernel.update({"phase": phase} if trains else {}, origins=[origin], reads=[], stable_name=True)
            kernel.update(frequency=ran / self.calls[model], shared_op=shared_op(row.op))
            found.append({**kernel, "inserted": row.op in (TO_DEVICE, TO_HOST)})
        return found


def remarks(kernels: Sequence[Json]) -> list[Json]:
    """Notes on what these rows leave out."""
    found = []
    if unknown := sum(kernel["time_ms"] is None for kernel in kernels):
        found.append(
            f"PyTorch's profiler lost the GPU's kernels of {unknown} of {len(kernels)} rows, so their times are "
            "unknown. Update CUDA and the driver, and check that this user may profile the GPU."
        )
    if any("Torch-Compiled" in kernel["op"] for kernel in kernels):
        found.append("What torch.compile has compiled is one row. For its layers, profile the module before compiling.")
    return [note("incomplete_profile", message) for message in found]
