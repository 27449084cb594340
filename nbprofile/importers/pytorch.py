"""The PyTorch profiler's trace.

One that has our spans around its modules has the rows of a measured run. In any other, a row is a GPU kernel or, where
there are none, an outermost operator.
"""

import math
import re
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from ..analysis.phrases import count, ms
from ..worker.shared import operations
from ..worker.shared.json_types import Json
from ..worker.shared.pytorch import results
from ..worker.shared.pytorch.naming import MODULE, module_tree
from ..worker.shared.pytorch.rows import Rows
from ..worker.shared.pytorch.trace import BACKWARD, COPIES, FILLS, DeviceWork, Interval, Thread, Trace, stream_name
from ..worker.shared.pytorch.trees import nest
from ..worker.shared.timelines import Bar, timeline_of
from .events import Events
from .profile import Profile, kernel, numbered
from .source import Source, Unreadable

_FORMAT = "PyTorch profiler trace"
_LOST = "(not recorded)"
_STEP = "ProfilerStep#"
_WARM_UP = re.compile(r"warm.?up", re.IGNORECASE)
_WHOLE_PASS = re.compile(r"infer|forward|predict|iter|step|batch|model|run", re.IGNORECASE)
_PART = re.compile(r"layer|block|stage|norm|\.\d*$", re.IGNORECASE)
_RECORD_AGAIN = "Record fewer steps, with a current CUDA and driver, as a user who may profile the GPU."
_MOST_ROWS = 20_000
# What an imported row keeps of a measured one, besides its name, op and time.
_KEPT = ("kernel", "device", "host_ms", "inserted", "phase", "module")


class _Details(msgspec.Struct, gc=False):
    correlation: int | None = None
    device: int | None = None
    stream: int | None = None
    sequence: int = msgspec.field(default=-1, name="Sequence number")
    forward_thread: int = msgspec.field(default=0, name="Fwd thread id")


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
    """One run of a row."""

    # When the host began it.
    start_us: float
    duration_us: float
    name: str
    operator: Interval | None
    thread: Thread | None = None
    device: str = "CPU"
    on_device: DeviceWork | None = None

    @property
    def end_us(self) -> float:
        """When it ended on a GPU, or 0."""
        return self.on_device.start_us + self.duration_us if self.on_device else 0


def _family(operator: str) -> str:
    op = operator.removeprefix(BACKWARD)
    return op if _is_backward(operator) else operations.family(operations.torch_op(op))


def _is_backward(operator: str) -> bool:
    return operator.startswith((BACKWARD, "torch::autograd::")) or operator.rstrip("0123456789").endswith("Backward")


def _device(work: DeviceWork) -> str:
    return sys.intern(f"cuda:{work.device}") if work.device else "cuda"


def _outermost(spans: list[Interval]) -> list[Interval]:
    spans.sort(key=lambda span: (span[0], -span[1]))
    found, end = [], -math.inf
    for span in spans:
        # Times are rounded, so neighbours can seem to overlap a little. The middle tells them from children.
        if span[0] + span[1] / 2 >= end:
            found.append(span)
            end = span[0] + span[1]
    return found


def _around(spans: Sequence[Interval], moment: float) -> int | None:
    index = bisect_right(spans, (moment, math.inf)) - 1
    return index if index >= 0 and moment <= spans[index][0] + spans[index][1] else None


def _keep_outermost(trace: Trace, names: set[str]) -> list[Interval]:
    """Leave only the outermost operators in the trace, and return all its labels. `names` are its operators'."""
    labels = list(chain.from_iterable(trace.labels.values()))
    # Before PyTorch 1.12 the user's labels were operators too, and only an operator's name has a namespace.
    are_mixed = not labels and any(name.startswith("aten::") for name in names)
    label_names = {name for name in names if _is_label(name, are_mixed)}
    labels += [span for span in trace.all_operators() if span[2] in label_names] if label_names else []
    for thread, spans in trace.operators.items():
        trace.operators[thread] = _outermost([span for span in spans if span[2] not in label_names])
    return labels


def _work(trace: Trace) -> list[_Work]:
    """The runs of all rows, in the order in which the host began them."""

    def operator_at(moment_us: float, thread: Thread) -> Interval | None:
        spans = trace.operators.get(thread, [])
        index = _around(spans, moment_us)
        return None if index is None else spans[index]

    recorded = [work for work in trace.device_work if work.category not in FILLS]
    lost = [(launch[0], operator_at(*launch)) for launch in trace.lost_launches(with_copies=False)]
    if not recorded and lost:
        raise Unreadable(f"holds launches on a GPU, but none of their kernels. {_RECORD_AGAIN}")
    if not recorded:
        found = [_Work(*span[:3], span, thread) for thread, spans in trace.operators.items() for span in spans]
        return sorted(found, key=itemgetter(0))
    watched_us = trace.watched_until_us() if trace.launches else math.inf
    unwatched = (span for span in trace.all_operators() if span[0] > watched_us)
    lost += [(span[0], span) for span in unwatched if operations.is_heavy(_family(span[2]))]
    found = [_Work(launched, 0, _LOST, operator, None, _device(recorded[0])) for launched, operator in lost]
    first_launch = min(filter(None, trace.launches), default=0)
    for work in recorded:
        # Launches are numbered in order. What was launched before the trace began belongs to an earlier step.
        if not work.correlation or work.correlation >= first_launch:
            launched, thread = trace.launches.get(work.correlation, (work.start_us, ("", "")))
            operator = operator_at(launched, thread)
            found.append(_Work(launched, work.duration_us, work.name, operator, thread, _device(work), work))
    return sorted(found, key=lambda work: (work.start_us, work.end_us))


def _without_kernels_us(trace: Trace, steps: Sequence[Interval], work: Sequence[_Work]) -> float:
    """The time of the operators in these steps that no row stands for."""
    if work[0].device == "CPU":
        return 0
    busy = {each.operator for each in work}
    return sum(span[1] for span in trace.all_operators() if span not in busy and _around(steps, span[0]) is not None)


def _bars(step: Sequence[_Work]) -> Iterator[Bar]:
    """Each row of a step, and on a GPU also the operators that launched them."""
    for work in step:
        if work.on_device:
            yield Bar(work.on_device.start_us, work.duration_us, work.name, stream_name(work.on_device), work.name)
        elif work.device == "CPU":
            yield Bar(work.start_us, work.duration_us, work.name, work.thread, work.name)
    launchers = {work.operator: work.thread for work in step if work.on_device}
    yield from (Bar(*operator[:3], thread) for operator, thread in launchers.items() if operator)


def _is_label(name: str, are_mixed: bool) -> bool:
    if name.startswith((_STEP, "Optimizer.", "Torch-Compiled Region")):
        return True
    is_operator = "::" in name or _is_backward(name)
    return are_mixed and not is_operator and bool(_WHOLE_PASS.search(name) or _WARM_UP.search(name))


def _within(steps: Sequence[Interval], work: Sequence[_Work]) -> list[tuple[Interval, list[_Work]]]:
    starts = [each.start_us for each in work]
    begins = [bisect_right(starts, math.nextafter(step[0], -math.inf)) for step in steps]
    ends = [bisect_right(starts, step[0] + step[1]) for step in steps]
    limits = zip(steps, begins, ends, [*begins[1:], len(work)], strict=False)
    return [(step, list(work[begin : min(end, stop)])) for step, begin, end, stop in limits if begin < min(end, stop)]


def _steps(labels: Sequence[Interval], work: list[_Work], is_warm: bool) -> list[tuple[Interval, list[_Work]]]:
    """The profiler's own steps, or else the user's label that holds nearly all of the work, in equal passes."""
    steps = _within(_outermost([label for label in labels if label[2].startswith(_STEP)]), work)
    if steps:
        # Step 0 is recorded only if the schedule has no warm-up.
        return steps[1:] if len(steps) > 1 and steps[0][0][2] == f"{_STEP}0" else steps
    by_name = defaultdict(list)
    for label in labels:
        by_name[re.sub(r"\d+$", "", label[2])].append(label)
    total_us, candidates = sum(each.duration_us for each in work), []
    for name in [name for name in by_name if _WHOLE_PASS.search(name) and not _PART.search(name)][:50]:
        spans = sorted(by_name[name], key=lambda span: (span[0], -span[1]))
        innermost = [a for a, b in pairwise([*spans, (math.inf, 0, "", -1, 0)]) if b[0] + b[1] > a[0] + a[1]]
        steps = _within(innermost, work)
        covered_us = sum(each.duration_us for _, own in steps for each in own)
        # A label that comes once may enclose a loop.
        if len(steps) > 1 and covered_us >= 0.9 * total_us and len({len(own) for _, own in steps[1:]}) <= 1:
            candidates.append(steps)
    return max(candidates, key=len, default=[])[0 if is_warm else 1 :]


def _phases(labels: Sequence[Interval], rows: Sequence[_Work]) -> list[Json]:
    backward = [bool(row.operator and _is_backward(row.operator[2])) for row in rows]
    if not any(backward):
        return [{}] * len(rows)
    optimizer = _outermost([label for label in labels if label[2].startswith("Optimizer.")])
    return [
        {"phase": "backward" if back else "forward" if _around(optimizer, row.start_us) is None else "optimizer"}
        for row, back in zip(rows, backward, strict=True)
    ]


def _kernels(steps: Sequence[Sequence[_Work]], labels: Sequence[Interval], merged: bool) -> list[Json]:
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
            "Memcpy" if is_copy else key[1].removeprefix(BACKWARD) or "unknown",
            None if key[1] in incomplete else total_us[key] / 1e3 / len(steps),
            family=_family(key[1]) or "unknown",
            kernel=None if row.device == "CPU" else row.name,
            device=row.device,
            host_ms=host_us[key] / 1e3 / len(steps) if key in host_us else None,
            sources=[layers[row.operator or row[:3]]],
            inserted=is_copy,
            **phase,
        )
        for (key, row), phase in zip(rows.items(), _phases(labels, list(rows.values())), strict=True)
        for is_copy in [row.on_device is not None and row.on_device.category in COPIES]
    ]


def _by_operator(trace: Trace, labels: Sequence[Interval]) -> Profile:
    work = _work(trace)
    if not work:
        raise Unreadable("holds no operators or kernels. Run the model inside the profiler's active steps.")
    # A label that is still open at the last operator does not set a warm-up apart.
    ends = [start + duration for start, duration, name, *_ in labels if _WARM_UP.search(name)]
    warm_us = max((end for end in ends if end <= work[-1].start_us), default=0)
    work = [each for each in work if each.start_us >= warm_us]
    steps = _steps([label for label in labels if label[0] >= warm_us], work, is_warm=warm_us > 0)
    lost = sum(each.name == _LOST for own in [own for _, own in steps] or [work] for each in own)
    complete = [(step, own) for step, own in steps if all(each.name != _LOST for each in own)]
    steps = complete or steps
    passes = [own for _, own in steps] or [work]
    merged = max(map(len, passes)) > _MOST_ROWS
    profile = Profile(_FORMAT, "torch", _kernels(passes, labels, merged), ordered=not merged)
    if not merged:
        typical = sorted(steps, key=lambda step: step[0][1])[(len(steps) - 1) // 2][1] if steps else work
        profile.timeline = timeline_of(_bars(typical))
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
    covered = [step for step, _ in steps] or [(warm_us, math.inf, "", -1, 0)]
    idle_ms = _without_kernels_us(trace, covered, work) / 1e3 / len(passes)
    if idle_ms > sum(each["time_ms"] or 0 for each in profile.kernels) and (complete or not lost):
        profile.notes["host_layers"] = (
            f"The rows are the GPU's work. Operators that launch no kernel take longer: {ms(idle_ms)} on the host."
        )
    if merged:
        profile.notes["merged_layers"] = f"With over {_MOST_ROWS:,} rows, those of one name were added up."
    return profile


def _by_module(trace: Trace) -> Profile:
    rows = Rows()
    rows.add(nest(trace, on_gpu=bool(trace.launches or trace.device_work)))
    if len(rows.calls) != 1:
        raise Unreadable(f"holds the calls of {len(rows.calls)} models that nbprofile marked. Record one model.")
    (model,) = rows.calls
    device = f"cuda:{trace.device_work[0].device}" if trace.device_work else "cuda" if trace.launches else "CPU"
    measured = results.kernels_of(rows, model, device)
    kernels = [
        kernel(
            each["name"],
            each["op"],
            each["time_ms"],
            family=operations.family(each["shared_op"]),
            **{key: value for key, value in each.items() if key in _KEPT},
        )
        for each in measured
    ]
    notes = {note["kind"]: note["message"] for note in results.notes_on(measured)}
    timeline, modules = results.timeline(rows, model), module_tree(rows.module_calls)
    return Profile(_FORMAT, "torch", kernels, notes=notes, timeline=timeline, modules=modules)


def read(source: Source) -> Profile:
    events: Events[Any] = Events(source, _Event)
    trace = Trace(chain.from_iterable(events))
    names = {span[2] for span in trace.all_operators()}
    label_names = {span[2] for spans in trace.labels.values() for span in spans}
    has_modules = any(name.startswith(MODULE) for name in names | label_names)
    profile = _by_module(trace) if has_modules else _by_operator(trace, _keep_outermost(trace, names))
    events.note_open_end(profile)
    return profile
