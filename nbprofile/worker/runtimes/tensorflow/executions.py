"""Adds up the executions of operations, from a session's step stats or from the profiler, into kernels."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...shared import tf32
from ...shared.measurements import RuntimeKernel

# They hand a tensor on without touching it.
_BOOKKEEPING = {
    *("Const", "HostConst", "NoOp", "_Arg", "_Retval", "_DeviceArg", "_DeviceRetval", "Identity", "IdentityN"),
    *("VarHandleOp", "VariableV2", "ReadVariableOp", "_ReadVariablesOp", "_EagerConst"),
    *("Enter", "Exit", "Switch", "_SwitchN", "Merge", "NextIteration", "LoopCond"),
}
# Reading a variable can copy it. One execution of this length did more than bookkeeping.
_NOTICEABLE_MS = 0.05
# Their time is spent waiting for another device.
_WAITING = {"_Recv", "_HostRecv"}
_HAVE_BODIES = re.compile(r"(Stateless|Stateful)?(While|If|Case|PartitionedCall)")
OPERATION = re.compile(r"([\w.][\w./>-]*):([A-Z_]\w*)(?::\w+)?")
# Copies between devices, and work on a GPU that no operation is named for.
_ADDED = {"_Send", "_HostSend", "_Recv", "_HostRecv", "Memcpy", "Kernel"}
TO_DEVICE, TO_HOST = "CopyToDevice", "CopyToHost"
_DIRECTIONS = {"MemcpyH2D": TO_DEVICE, "MemcpyD2H": TO_HOST}
# What a transfer's name has around that of the node whose tensor it copies.
_AROUND_TENSOR = re.compile(r"^(edge_\d+_)?(_arg_(?P<fed>.*)_\d+_\d+)?|/_\d+$")
# On a GPU, these launch a kernel whenever they run.
_ALWAYS_LAUNCH = re.compile(r"Conv[23]D|Conv2d|MatMul|Einsum|Pool|Softmax|BatchNorm|Relu|Sigmoid|Tanh|BiasAdd$")
_REWRITTEN = re.compile(r"ArithmeticOptimizer/(?:AddOpsRewrite_(?:Leaf_\d+_|Internal_\d+_)?|[A-Za-z0-9]+_)")


@dataclass
class Execution:
    """One run of an operation, as the host saw it."""

    name: str
    op: str
    device: str
    start_ms: float
    # In its kernel's code, which for a GPU only launches the work; and with the executor's share.
    compute_ms: float
    host_ms: float
    precision: str | None = None
    inputs: Sequence[str] = ()


@dataclass
class Total:
    first: Execution
    count: float = 0
    compute_ms: float = 0.0
    host_ms: float = 0.0
    gpu_ms: float = 0.0
    gpu_kernels: dict[str, None] = field(default_factory=dict)

    def direction(self) -> str | None:
        """The op of its row, if it is a transfer between the host and a GPU."""
        found = (_DIRECTIONS[name] for name in self.gpu_kernels if name in _DIRECTIONS)
        return next(found, None) if self.first.op in _ADDED else None


def op_name(op: str) -> str:
    """In ONNX, and so in the analysis, Sum, Mean, Max and Min work element by element."""
    return f"Reduce{op}" if op in ("Sum", "Mean", "Max", "Min", "Prod") else op


def original_name(name: str) -> str:
    """The operation that the optimiser made this one of."""
    return _REWRITTEN.sub("", name)


def _covered_ms(outer: Execution, executions: Iterable[Execution]) -> float:
    covered, reached, end = 0.0, outer.start_ms, outer.start_ms + outer.host_ms
    for inner in executions:
        inner_end = inner.start_ms + inner.host_ms
        if inner is not outer and inner.start_ms >= outer.start_ms and reached < inner_end <= end:
            covered, reached = covered + inner_end - max(reached, inner.start_ms), inner_end
    return covered


def _shares(executions: Sequence[Execution]) -> list[float]:
    """How much of its time each execution keeps. Those that run side by side on the CPU share that time equally."""
    computing = [
        each
        for each in executions
        if each.device == "CPU" and each.op not in _WAITING and not _HAVE_BODIES.fullmatch(each.op) and each.host_ms
    ]
    changes = Counter(each.start_ms for each in computing)
    changes.subtract(each.start_ms + each.host_ms for each in computing)
    # At each moment, the time that one execution would have been given, had it run since the start.
    given_ms, total_ms, before_ms, running = {}, 0.0, 0.0, 0
    for moment_ms, change in sorted(changes.items()):
        total_ms += (moment_ms - before_ms) / running if running else 0
        given_ms[moment_ms], before_ms, running = total_ms, moment_ms, running + change
    kept = {
        id(each): (given_ms[each.start_ms + each.host_ms] - given_ms[each.start_ms]) / each.host_ms
        for each in computing
    }
    return [kept.get(id(each), 1.0) for each in executions]


def of_typical(calls: Sequence[Totals]) -> Totals:
    """One call in which each operation takes the mean of the middle half of its times.

    Like the latency, that leaves out stalls. On a busy machine, half of the calls may have one in some operation.
    A call with fewer records from the GPU than another that ran as many operations has lost some, and is left out.
    """
    most: Counter[int] = Counter()
    for call in calls:
        most[call.executions] = max(most[call.executions], call.gpu_records)
    complete = [call for call in calls if call.gpu_records == most[call.executions]]
    by_name = defaultdict(list)
    for call in complete:
        for name, total in call.by_name.items():
            by_name[name].append(total)
    typical = Totals()
    typical.calls = 1
    for name, totals in by_name.items():
        totals.sort(key=lambda total: total.compute_ms + total.gpu_ms)
        quarter = (len(totals) + 1) // 4
        middle = totals[quarter : len(totals) - quarter]
        # An operation may be missing from some calls.
        weight = len(totals) / len(complete) / len(middle)
        mean = typical.by_name[name] = Total(middle[0].first)
        for total in middle:
            mean.count += weight * total.count
            mean.compute_ms += weight * total.compute_ms
            mean.host_ms += weight * total.host_ms
            mean.gpu_ms += weight * total.gpu_ms
            mean.gpu_kernels.update(total.gpu_kernels)
    return typical


class Totals:
    """Sums over calls, by operation."""

    def __init__(self) -> None:
        self.calls = self.executions = self.gpu_records = 0
        self.by_name: dict[str, Total] = {}

    def add_call(self, executions: Iterable[Execution], gpu_work: Iterable[tuple[str, str, str, float]]) -> None:
        """`gpu_work` holds each kernel or copy once: its operation as `name:op`, its device, name and time."""
        self.calls += 1
        ordered = sorted(executions, key=lambda execution: execution.start_ms)
        self.executions += len(ordered)
        for execution, share in zip(ordered, _shares(ordered)):
            # The operations in a body are listed too.
            inner_ms = _covered_ms(execution, ordered) if _HAVE_BODIES.fullmatch(execution.op) else 0.0
            total = self.by_name.get(execution.name) or self.by_name.setdefault(execution.name, Total(execution))
            total.count += 1
            if execution.op not in _WAITING:
                total.compute_ms += max(0.0, execution.compute_ms - inner_ms) * share
                total.host_ms += max(0.0, execution.host_ms - inner_ms)
        for operation, device, kernel, time_ms in gpu_work:
            self.gpu_records += 1
            named = OPERATION.fullmatch(operation)
            name = named[1] if named else operation
            if name not in self.by_name:
                op = named[2] if named else "Memcpy" if "memcpy" in kernel.lower() else "Kernel"
                self.by_name[name] = Total(Execution(name, op, device, 0.0, 0.0, 0.0))
            total = self.by_name[name]
            total.first.device = device
            total.gpu_ms += time_ms
            total.gpu_kernels[kernel] = None

    def busy_ms(self) -> float:
        return sum(total.compute_ms + total.gpu_ms for total in self.by_name.values())

    def kernels(self) -> list[RuntimeKernel]:
        """The kernels, with their times for one call. That of work on a GPU that was not traced is None."""
        traced = any(total.gpu_kernels for total in self.by_name.values())
        kernels: list[RuntimeKernel] = []
        stands_for: dict[str, set[int]] = {}
        for name, total in self.by_name.items():
            first = total.first
            reads = {position for other in first.inputs for position in stands_for.get(other, ())}
            idle = first.op in _WAITING or (
                first.op in _BOOKKEEPING and total.compute_ms < _NOTICEABLE_MS * total.count
            )
            if idle and not total.gpu_kernels:
                stands_for[name] = reads
                continue
            stands_for[name] = {len(kernels)}
            is_known = total.gpu_kernels or (traced and not _ALWAYS_LAUNCH.search(first.op))
            time_ms = total.compute_ms if first.device == "CPU" else total.gpu_ms if is_known else None
            direction = total.direction()
            kernels.append(
                {
                    "name": name,
                    "stable_name": True,
                    "op": direction or op_name(first.op),
                    "kernel": ", ".join(total.gpu_kernels) or first.op,
                    "device": first.device,
                    "precision": tf32.precision(first.precision, total.gpu_kernels),
                    "time_ms": None if time_ms is None else time_ms / self.calls,
                    "host_ms": total.host_ms / self.calls if total.count else None,
                    "origins": [_AROUND_TENSOR.sub(r"\g<fed>", name) if direction else original_name(name)],
                    "inserted": first.op in _ADDED or name.endswith("-LayoutOptimizer"),
                    "reads": sorted(reads),
                }
            )
            if first.device == "CPU":
                kernels[-1]["events"] = total.count / self.calls
        return kernels
