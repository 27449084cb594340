"""From the profiler's nested events to rows that count each moment once.

A row is one of PyTorch's own modules, or an operation that another module calls itself.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...protocol import Json, note
from .naming import Namer, Scope, operation, shared_op
from .spans import FUNCTION, MODULE, Event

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
_PHASES = ("forward", "backward", "optimizer")


class _Tree(NamedTuple):
    event: Event
    children: list[_Tree]

    def walk(self) -> Iterator[Event]:
        yield self.event
        for child in self.children:
            yield from child.walk()


@dataclass
class Row:
    op: str
    host_ns: int = 0
    device_ns: int = 0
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


def _trees(events: Sequence[Event]) -> list[_Tree]:
    roots: list[_Tree] = []
    stacks: dict[int, list[_Tree]] = defaultdict(list)
    for event in sorted(events, key=lambda event: (event.start_ns, -event.end_ns)):
        stack, tree = stacks[event.thread], _Tree(event, [])
        while stack and stack[-1].event.end_ns <= event.start_ns:
            stack.pop()
        (stack[-1].children if stack else roots).append(tree)
        stack.append(tree)
    return roots


def _covered_ns(events: Sequence[Event]) -> int:
    total = reached = 0
    for event in sorted(events, key=lambda event: event.start_ns):
        total += max(0, event.end_ns - max(reached, event.start_ns))
        reached = max(reached, event.end_ns)
    return total


def _number(event: Event, prefix: str) -> int | None:
    return int(event.name[len(prefix) :]) if event.name.startswith(prefix) else None


class Rows:
    """Sums over all the recordings that it is given. `whole` holds the scopes that must not be split."""

    def __init__(self, scopes: Sequence[Scope], whole: Collection[Scope] = ()) -> None:
        self._scopes, self.whole = scopes, set(whole)
        self.rows: dict[Key, Row] = {}
        self.calls: Counter[str] = Counter()
        self.communication_ns = 0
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
        self._outside: dict[_Node, _Tree] = {}
        self._last: _Layer | None = None
        for tree in _trees([event for event in events if not event.device]):
            self._top(tree)

    def _book(self, tree: _Tree, layer: _Layer, phase: str, function: int | None = None) -> None:
        row = self.rows.setdefault((layer.model, layer.name, phase), Row(layer.op))
        row.host_ns += tree.event.end_ns - tree.event.start_ns
        row.functions += [] if function is None else [function]
        for event in tree.walk():
            # The profiler's own events have their parent's id, whose kernels must not count again.
            for kernel in self._launched.pop(event.correlation, ()) if event.correlation else ():
                row.device_ns += kernel.end_ns - kernel.start_ns
                row.device = kernel.device
                row.parts[kernel.name] += kernel.end_ns - kernel.start_ns
            if event.name == _OVERHEADS[0]:
                row.host_ns -= event.end_ns - event.start_ns
            if (number := _number(event, FUNCTION)) is not None:
                row.functions.append(number)
            # Operations that make no node carry the next one's number, so the last to carry it is its maker.
            if event.sequence >= 0 and not event.maker and not event.name.startswith(_BACKWARD):
                self._causes[event.thread, event.sequence] = layer
                self._outside.pop((event.thread, event.sequence), None)
        if not self._on_gpu:
            self._name_parts(tree, row)
        self._last = layer

    @staticmethod
    def _name_parts(tree: _Tree, row: Row) -> None:
        """Its kernel is the innermost operation that holds most of its time."""
        while tree.children:
            longest = max(tree.children, key=lambda child: child.event.end_ns - child.event.start_ns)
            is_operation = tree.event.name.startswith("aten::")
            if (
                is_operation
                and 2 * (longest.event.end_ns - longest.event.start_ns) < tree.event.end_ns - tree.event.start_ns
            ):
                break
            tree = longest
        if "::" in tree.event.name:
            row.parts[tree.event.name] += tree.event.end_ns - tree.event.start_ns

    def _top(self, tree: _Tree) -> None:
        name, number = tree.event.name, _number(tree.event, MODULE)
        if number is not None:
            self.calls[self._scopes[number].model] += 1
            self._module(tree, self._scopes[number], Namer())
        elif name.startswith(_BACKWARD):
            self._backward(tree)
        elif name.startswith("Optimizer."):
            self._optimizer(tree)
        elif tree.event.is_mark:
            for child in tree.children:
                self._top(child)
        else:
            self._outside.update({(event.thread, event.sequence): tree for event in tree.walk() if event.sequence >= 0})

    def _optimizer(self, tree: _Tree) -> None:
        """A step may be given a closure, which runs the model and the backward pass."""

        def is_closures(part: _Tree) -> bool:
            return any(event.sequence >= 0 or event.name.startswith((MODULE, _BACKWARD)) for event in part.walk())

        kind = tree.event.name.partition("#")[2].partition(".")[0]
        for part in tree.children if is_closures(tree) else [tree]:
            if is_closures(part):
                self._top(part)
            elif self._last:
                self._book(part, self._last._replace(name=OPTIMIZER, op=kind), "optimizer")
        if self._last and tree.event.name.startswith("Optimizer.step"):
            self._steps[self._last.model] += 1

    def _backward(self, tree: _Tree) -> None:
        if self._last is None:
            return
        named = max(
            [tree.event, *(child.event for child in tree.children[:1] if child.event.maker)], key=lambda e: e.sequence
        )
        # An operation on a view makes a few nodes, of which only the first has its number.
        nodes = [(named.maker, number) for number in range(named.sequence, max(-1, named.sequence - 4), -1)]
        node = next((node for node in nodes if node in self._causes or node in self._outside), None)
        if node in self._outside:
            self._book(self._outside[node], self._last._replace(name=LOSS, op="Loss"), "forward")
        # AccumulateGrad has no number, and runs right after the node that computed its gradient.
        cause = self._last if tree.event.name.endswith("AccumulateGrad") else node and self._causes.get(node)
        cause = cause or self._last._replace(name=UNKNOWN, op="Backward")
        self._trained[cause.model].update([] if cause.name in (LOSS, UNKNOWN) else [cause.call])
        self._book(tree, cause, "backward")

    def _layer(self, scope: Scope, name: str, op: str) -> _Layer:
        return _Layer(scope.model, name, op, self.calls[scope.model])

    def _module(self, tree: _Tree, scope: Scope, namer: Namer) -> None:
        alone = scope.is_layer and not any(event.name.startswith(MODULE) for event in list(tree.walk())[1:])
        if alone or scope in self.whole:
            self.whole.add(scope)
            self._book(tree, self._layer(scope, namer.layer(scope), scope.kind), "forward")
        else:
            self._inside(tree, scope, namer, None)

    def _inside(self, tree: _Tree, scope: Scope, namer: Namer, function: int | None) -> None:
        for child in tree.children:
            event = child.event
            if (number := _number(event, MODULE)) is not None:
                self._module(child, self._scopes[number], namer)
            elif (number := _number(event, FUNCTION)) is not None:
                self._inside(child, scope, namer, number)
            # TorchScript wraps its operations in one called "forward".
            elif event.is_mark or event.name == "forward":
                self._inside(child, scope, namer, function)
            elif event.name not in _OVERHEADS:
                op = operation(event.name)
                self._book(child, self._layer(scope, namer.functional(scope, op), op), "forward", function)
        # Triton and extensions launch kernels without any operation.
        if tree.event.correlation and tree.event.correlation in self._launched:
            launch = _Tree(tree.event._replace(end_ns=tree.event.start_ns), [])
            self._book(launch, self._layer(scope, namer.functional(scope, "own_kernels"), "own_kernels"), "forward")

    def kernels(self, model: str, device: str, trains: bool) -> list[Json]:
        """A model's rows for one call, as Session.kernels gives them."""
        found, times = [], {"backward": len(self._trained[model]), "optimizer": self._steps[model]}
        own = [(key, row) for key, row in self.rows.items() if key[0] == model]
        on_device = any(row.device for _, row in own)
        for (_, name, phase), row in sorted(own, key=lambda item: _PHASES.index(item[0][2])):
            # A loop of the user's may call a model more often than it trains it.
            ran = times.get("backward" if row.op == "Loss" else phase) or self.calls[model]
            calls = ran * 1e6
            kernel: Json = {
                "name": name,
                "op": row.op,
                "kernel": max(row.parts, key=row.parts.__getitem__, default=None),
            }
            if device == "CPU":
                kernel.update(device=device, time_ms=row.host_ns / calls, host_ms=None)
            else:
                # Where the profiler may not watch the GPU, its time is unknown, and not zero.
                time_ms = row.device_ns / calls if on_device else None
                kernel.update(device=row.device or device, time_ms=time_ms, host_ms=row.host_ns / calls)
            kernel.update({"phase": phase} if trains else {}, precision=None, origins=[name], inserted=False, reads=[])
            kernel.update(frequency=ran / self.calls[model], stable_name=True, shared_op=shared_op(row.op))
            found.append(kernel)
        return found


def remarks(kernels: Sequence[Json], is_complete: bool) -> list[Json]:
    """Notes on what these rows leave out."""
    found = []
    if not is_complete:
        found.append(
            "PyTorch's profiler lost some of the GPU's kernels, so the layers read low. Update CUDA and the driver."
        )
    if any("Torch-Compiled" in kernel["op"] for kernel in kernels):
        found.append("What torch.compile has compiled is one row. For its layers, profile the module before compiling.")
    return [note("incomplete_profile", message) for message in found]
