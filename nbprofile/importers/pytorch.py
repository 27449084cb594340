"""The PyTorch profiler's trace. A row is a GPU kernel or, where there are none, an outermost operator."""

import math
import re
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec

from ..analysis.layers.operations import is_heavy
from ..analysis.phrases import count, ms
from ..worker.shared.json_types import Json
from . import pytorch_ops
from .events import Events
from .profile import Profile, kernel, numbered
from .source import Source, Unreadable

# Start and duration in microseconds, and name.
Span = tuple[float, float, str]
Thread = tuple[int | str, int | str]

_OPERATORS = {"cpu_op", "Operator", "operator"}
_LAUNCHES = {"cuda_runtime", "cuda_driver", "Runtime", "runtime", "xpu_runtime"}
_COPIES = {"gpu_memcpy", "Memcpy"}
_ON_DEVICE = {"kernel", "Kernel", *_COPIES}
_LAUNCH = re.compile(r"LaunchKernel|LaunchCooperativeKernel|GraphLaunch")
_LOST = "(not recorded)"
_STEP = "ProfilerStep#"
_WARM_UP = re.compile(r"warm.?up", re.IGNORECASE)
_WHOLE_PASS = re.compile(r"infer|forward|predict|iter|step|batch|model|run", re.IGNORECASE)
_PART = re.compile(r"layer|block|stage|norm|\.\d*$", re.IGNORECASE)
_RECORD_AGAIN = "Record fewer steps, with a current CUDA and driver, as a user who may profile the GPU."
_MOST_ROWS = 20_000


class _Details(msgspec.Struct, gc=False):
    correlation: int | None = None
    device: int | None = None


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: _Details | None = None


class _Work(NamedTuple):
    # When the host began it.
    start_us: float
    duration_us: float
    name: str
    operator: Span | None = None
    device: str = "CPU"
    end_us: float = 0
    is_copy: bool = False


def _outermost(spans: list[Span]) -> list[Span]:
    spans.sort(key=lambda span: (span[0], -span[1]))
    found, end = [], -math.inf
    for span in spans:
        # Times are rounded, so neighbours can seem to overlap a little. The middle tells them from children.
        if span[0] + span[1] / 2 >= end:
            found.append(span)
            end = span[0] + span[1]
    return found


def _around(spans: Sequence[Span], moment: float) -> int | None:
    index = bisect_right(spans, (moment, math.inf)) - 1
    return index if index >= 0 and moment <= spans[index][0] + spans[index][1] else None


class _Trace:
    def __init__(self, events: Events[_Event]) -> None:
        self.operators: dict[Thread, list[Span]] = defaultdict(list)
        self.marks: list[Span] = []
        self._launches: dict[int | None, tuple[float, Thread]] = {}
        self._kernels: list[tuple[Span, int | None, str, bool]] = []
        # The launches that must have a kernel, and the moments at which a CUDA graph's capture begins or ends.
        self._expected: set[int | None] = set()
        self._captures: list[tuple[float, bool]] = []
        threads: dict[Thread, Thread] = {}
        for batch in events:
            for event in batch:
                # An operator that was still running at the end has a duration of -1.
                if event.ph != "X" or event.dur < 0:
                    continue
                if event.cat in _OPERATORS or event.pid == "CPU functions":
                    self.operators[event.pid, event.tid].append((event.ts, event.dur, sys.intern(event.name)))
                elif event.cat in _LAUNCHES and event.args:
                    thread = (event.pid, event.tid)
                    self._launches[event.args.correlation] = (event.ts, threads.setdefault(thread, thread))
                    if _LAUNCH.search(event.name):
                        self._expected.add(event.args.correlation)
                    elif "StreamBeginCapture" in event.name or "StreamEndCapture" in event.name:
                        self._captures.append((event.ts, "Begin" in event.name))
                elif event.cat in _ON_DEVICE:
                    details, span = event.args or _Details(), (event.ts, event.dur, sys.intern(event.name))
                    device = sys.intern(f"cuda:{details.device}" if details.device else "cuda")
                    self._kernels.append((span, details.correlation, device, event.cat in _COPIES))
                elif event.cat == "user_annotation":
                    self.marks.append((event.ts, event.dur, sys.intern(event.name)))
        self._launches.pop(None, None)
        # Before PyTorch 1.12 the user's labels were operators too, and only an operator's name has a namespace.
        are_mixed = not self.marks and any(span[2].startswith("aten::") for span in self._all_operators())
        labels = {name for name in {span[2] for span in self._all_operators()} if _is_label(name, are_mixed)}
        self.marks += [span for span in self._all_operators() if span[2] in labels] if labels else []
        for thread, spans in self.operators.items():
            self.operators[thread] = _outermost([span for span in spans if span[2] not in labels])

    def _all_operators(self) -> Iterator[Span]:
        return (span for spans in self.operators.values() for span in spans)

    def without_kernels_us(self, steps: Sequence[Span], work: Sequence[_Work]) -> float:
        """The time of the operators in these steps that no row stands for."""
        busy = {each.operator for each in work} if self._kernels else None
        idle = (span for span in self._all_operators() if span not in busy) if busy else ()
        return sum(span[1] for span in idle if _around(steps, span[0]) is not None)

    def _operator_at(self, moment: float, thread: Thread) -> Span | None:
        spans = self.operators.get(thread, [])
        index = _around(spans, moment)
        return None if index is None else spans[index]

    def _lost(self) -> Iterator[tuple[float, Span | None]]:
        """When the host began work that the profiler did not record on the GPU, and in which operator."""
        captures = sorted([(-math.inf, False), *self._captures])
        for correlation in self._expected - {None, *(each[1] for each in self._kernels)}:
            launched, thread = self._launches[correlation]
            # While a graph is captured, a launch runs nothing.
            if not captures[bisect_right(captures, (launched, True)) - 1][1]:
                yield launched, self._operator_at(launched, thread)
        # Once its buffers are full, the GPU's profiler drops launches too, and only the operators go on.
        last_us = (
            max((moment for moment, _ in self._launches.values()), default=math.inf) if self._kernels else math.inf
        )
        for span in self._all_operators():
            if span[0] > last_us and is_heavy(pytorch_ops.family(span[2])):
                yield span[0], span

    def work(self) -> list[_Work]:
        lost = list(self._lost())
        if not self._kernels and lost:
            raise Unreadable(f"holds launches on a GPU, but none of their kernels. {_RECORD_AGAIN}")
        if not self._kernels:
            return [_Work(*span, span) for span in sorted(self._all_operators())]
        found = [_Work(launched, 0, _LOST, operator, self._kernels[0][2]) for launched, operator in lost]
        first_launch = min(filter(None, self._launches), default=0)
        for (start, duration, name), correlation, device, is_copy in self._kernels:
            # Launches are numbered in order. What was launched before the trace began belongs to an earlier step.
            if not correlation or correlation >= first_launch:
                launched, thread = self._launches.get(correlation, (start, ("", "")))
                operator = self._operator_at(launched, thread)
                found.append(_Work(launched, duration, name, operator, device, start + duration, is_copy))
        return sorted(found, key=lambda work: (work.start_us, work.end_us))


def _is_label(name: str, are_mixed: bool) -> bool:
    if name.startswith((_STEP, "Optimizer.", "Torch-Compiled Region")):
        return True
    is_operator = "::" in name or pytorch_ops.is_backward(name)
    return are_mixed and not is_operator and bool(_WHOLE_PASS.search(name) or _WARM_UP.search(name))


def _within(steps: Sequence[Span], work: Sequence[_Work]) -> list[tuple[Span, list[_Work]]]:
    starts = [each.start_us for each in work]
    begins = [bisect_right(starts, math.nextafter(step[0], -math.inf)) for step in steps]
    ends = [bisect_right(starts, step[0] + step[1]) for step in steps]
    limits = zip(steps, begins, ends, [*begins[1:], len(work)], strict=False)
    return [(step, list(work[begin : min(end, stop)])) for step, begin, end, stop in limits if begin < min(end, stop)]


def _steps(marks: Sequence[Span], work: list[_Work], is_warm: bool) -> list[tuple[Span, list[_Work]]]:
    """The profiler's own steps, or else the user's label that holds nearly all of the work, in equal passes."""
    steps = _within(_outermost([mark for mark in marks if mark[2].startswith(_STEP)]), work)
    if steps:
        # Step 0 is recorded only if the schedule has no warm-up.
        return steps[1:] if len(steps) > 1 and steps[0][0][2] == f"{_STEP}0" else steps
    by_name = defaultdict(list)
    for mark in marks:
        by_name[re.sub(r"\d+$", "", mark[2])].append(mark)
    total_us, candidates = sum(each.duration_us for each in work), []
    for name in [name for name in by_name if _WHOLE_PASS.search(name) and not _PART.search(name)][:50]:
        spans = sorted(by_name[name], key=lambda span: (span[0], -span[1]))
        innermost = [a for a, b in pairwise([*spans, (math.inf, 0, "")]) if b[0] + b[1] > a[0] + a[1]]
        steps = _within(innermost, work)
        covered_us = sum(each.duration_us for _, own in steps for each in own)
        # A label that comes once may enclose a loop.
        if len(steps) > 1 and covered_us >= 0.9 * total_us and len({len(own) for _, own in steps[1:]}) <= 1:
            candidates.append(steps)
    return max(candidates, key=len, default=[])[0 if is_warm else 1 :]


def _phases(marks: Sequence[Span], rows: Sequence[_Work]) -> list[Json]:
    backward = [bool(row.operator and pytorch_ops.is_backward(row.operator[2])) for row in rows]
    if not any(backward):
        return [{}] * len(rows)
    optimizer = _outermost([mark for mark in marks if mark[2].startswith("Optimizer.")])
    return [
        {"phase": "backward" if back else "forward" if _around(optimizer, row.start_us) is None else "optimizer"}
        for row, back in zip(rows, backward, strict=True)
    ]


def _kernels(steps: Sequence[Sequence[_Work]], marks: Sequence[Span], merged: bool) -> list[Json]:
    """A row is the same in each step if it is the same in the order of those of its name."""
    rows: dict[tuple[str, str, str, int], _Work] = {}
    total_us: dict[tuple[str, str, str, int], float] = defaultdict(float)
    host_us: dict[tuple[str, str, str, int], float] = defaultdict(float)
    for step in steps:
        seen: dict[tuple[str, str, str], int] = {}
        booked = set()
        for work in step:
            kind = (work.name, work.operator[2] if work.operator else "", work.device)
            seen[kind] = 0 if merged else seen.get(kind, 0) + 1
            key = (*kind, seen[kind])
            rows.setdefault(key, work)
            total_us[key] += work.duration_us
            # An operator's time on the host goes to the first of its kernels.
            if work.operator and work.device != "CPU" and work.operator not in booked:
                booked.add(work.operator)
                host_us[key] += work.operator[1]
    operators = list(dict.fromkeys(row.operator or row[:3] for row in rows.values()))
    layers = dict(zip(operators, numbered(span[2] for span in operators), strict=True))
    # Which of an operator's kernels were lost cannot be told.
    incomplete = {key[1] for key in rows if key[0] == _LOST}
    return [
        kernel(
            row.name,
            "Memcpy" if row.is_copy else pytorch_ops.op_name(key[1]) or "unknown",
            None if key[1] in incomplete else total_us[key] / 1e3 / len(steps),
            family=pytorch_ops.family(key[1]) or "unknown",
            kernel=None if row.device == "CPU" else row.name,
            device=row.device,
            host_ms=host_us[key] / 1e3 / len(steps) if key in host_us else None,
            sources=[layers[row.operator or row[:3]]],
            inserted=row.is_copy,
            **phase,
        )
        for (key, row), phase in zip(rows.items(), _phases(marks, list(rows.values())), strict=True)
    ]


def read(source: Source) -> Profile:
    events = Events(source, _Event)
    trace = _Trace(events)
    work = trace.work()
    if not work:
        raise Unreadable("holds no operators or kernels. Run the model inside the profiler's active steps.")
    # A label that is still open at the last operator does not set a warm-up apart.
    ends = [start + duration for start, duration, name in trace.marks if _WARM_UP.search(name)]
    warm_us = max((end for end in ends if end <= work[-1].start_us), default=0)
    work = [each for each in work if each.start_us >= warm_us]
    steps = _steps([mark for mark in trace.marks if mark[0] >= warm_us], work, is_warm=warm_us > 0)
    lost = sum(each.name == _LOST for own in [own for _, own in steps] or [work] for each in own)
    complete = [(step, own) for step, own in steps if all(each.name != _LOST for each in own)]
    steps = complete or steps
    passes = [own for _, own in steps] or [work]
    merged = max(map(len, passes)) > _MOST_ROWS
    profile = Profile("PyTorch profiler trace", "torch", _kernels(passes, trace.marks, merged), ordered=not merged)
    # A step that does not wait for its kernels times only their launch.
    if all(each.end_us <= step[0] + step[1] for step, own in steps for each in own):
        profile.samples_ms = [step[1] / 1e3 for step, _ in steps]
    if all(each["time_ms"] is None for each in profile.kernels):
        raise Unreadable(f"lacks some of the GPU's kernels for every operator. {_RECORD_AGAIN}")
    if lost:
        outcome = "Those steps were left out" if complete else "The times of those operators are unknown"
        profile.notes["incomplete_profile"] = (
            f"The profiler did not record {count(lost, 'kernel')} that ran on the GPU. {outcome}. {_RECORD_AGAIN}"
        )
    if not steps:
        profile.notes["no_steps"] = (
            "The trace marks no steps, so the times cover all of it after any warm-up, however many inferences "
            "that was. Give the profiler a `schedule`, and call its `step()` after each inference."
        )
    elif not steps[0][0][2].startswith(_STEP):
        profile.notes["assumed_steps"] = f'Each "{steps[0][0][2]}" was taken for one inference, as it has no steps.'
    if len(set(map(len, passes))) > 1:
        profile.notes["uneven_steps"] = (
            f"Its {count(len(passes), 'step')} ran from {min(map(len, passes)):,} to {max(map(len, passes)):,} layers. "
            "A time is the mean over all steps, also those without the layer."
        )
    idle_ms = (
        trace.without_kernels_us([step for step, _ in steps] or [(warm_us, math.inf, "")], work) / 1e3 / len(passes)
    )
    if idle_ms > sum(each["time_ms"] or 0 for each in profile.kernels) and (complete or not lost):
        profile.notes["host_layers"] = (
            f"The rows are the GPU's work. Operators that launch no kernel take longer: {ms(idle_ms)} on the host."
        )
    if merged:
        profile.notes["merged_layers"] = f"With over {_MOST_ROWS:,} rows, those of one name were added up."
    events.note_open_end(profile)
    return profile
