"""Adds up the executions of operations, from a session's step stats or from the profiler, into kernels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...protocol import Json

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
    count: int = 0
    compute_ms: float = 0.0
    host_ms: float = 0.0
    gpu_ms: float = 0.0
    gpu_kernels: dict[str, None] = field(default_factory=dict)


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


class Totals:
    """Sums over calls, by operation."""

    def __init__(self) -> None:
        self.calls = 0
        self.by_name: dict[str, Total] = {}

    def add_call(self, executions: Iterable[Execution], gpu_work: Iterable[tuple[str, str, str, float]]) -> None:
        """`gpu_work` holds each kernel or copy once: its operation as `name:op`, its device, name and time."""
        self.calls += 1
        ordered = sorted(executions, key=lambda execution: execution.start_ms)
        for execution in ordered:
            # The operations in a body are listed too.
            inner_ms = _covered_ms(execution, ordered) if _HAVE_BODIES.fullmatch(execution.op) else 0.0
            total = self.by_name.get(execution.name) or self.by_name.setdefault(execution.name, Total(execution))
            total.count += 1
            if execution.op not in _WAITING:
                total.compute_ms += max(0.0, execution.compute_ms - inner_ms)
                total.host_ms += max(0.0, execution.host_ms - inner_ms)
        for operation, device, kernel, time_ms in gpu_work:
            named = OPERATION.fullmatch(operation)
            name = named[1] if named else operation
            if name not in self.by_name:
                op = named[2] if named else "Memcpy" if "memcpy" in kernel.lower() else "Kernel"
                self.by_name[name] = Total(Execution(name, op, device, 0.0, 0.0, 0.0))
            total = self.by_name[name]
            total.first.device = device
            total.gpu_ms += time_ms
            total.gpu_kernels[kernel] = None

    def add(self, other: Totals) -> None:
        self.calls += other.calls
        for name, theirs in other.by_name.items():
            total = self.by_name.setdefault(name, Total(theirs.first))
            total.count += theirs.count
            total.compute_ms += theirs.compute_ms
            total.host_ms += theirs.host_ms
            total.gpu_ms += theirs.gpu_ms
            total.gpu_kernels.update(theirs.gpu_kernels)

    def kernels(self) -> list[Json]:
        """With their times for one call. Where nothing was traced on the GPU, its kernels' times are unknown."""
        traced = any(total.gpu_kernels for total in self.by_name.values())
        kernels: list[Json] = []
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
            time_ms = total.compute_ms if first.device == "CPU" else total.gpu_ms if traced else None
            kernels.append(
                {
                    "name": name,
                    "stable_name": True,
                    "op": op_name(first.op),
                    "kernel": ", ".join(total.gpu_kernels) or first.op,
                    "device": first.device,
                    "precision": first.precision,
                    "time_ms": None if time_ms is None else time_ms / self.calls,
                    "host_ms": total.host_ms / self.calls if total.count else None,
                    "origins": [original_name(name)],
                    "inserted": first.op in _ADDED or name.endswith("-LayoutOptimizer"),
                    "reads": sorted(reads),
                }
            )
        return kernels
