"""ONNX Runtime's profile: an event per node and call, each written when it ends."""

import sys
from collections import defaultdict
from typing import Annotated, Any

import msgspec

from .events import Events
from .profile import Json, Profile, kernel
from .source import Source, Unreadable, cut_short

_SUFFIX = "_kernel_time"
_HAVE_BODIES = {"If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch", "SequenceMap"}
_INSERTED = {"ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost"}
_TYPES = {"float": "fp32", "float16": "fp16", "bfloat16": "bf16", "double": "fp64", "uint8": "int8"}
_QUANTIZED = ("Conv", "MatMul", "Gemm", "Attention", "LSTM")
_MOST_EVENTS = 1_000_000


class _Details(msgspec.Struct, gc=False):
    op_name: str = ""
    provider: str = ""
    parent_name: str = ""
    node_index: str | int = ""
    input_type_shape: tuple[dict[str, Any], ...] = ()


class _Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    tid: int | str = 0
    ts: float = 0
    dur: Annotated[float, msgspec.Meta(ge=0)] = 0
    args: _Details | None = None


def _precision(details: _Details) -> str | None:
    op = details.op_name
    if any(kind in op for kind in _QUANTIZED) and (op.startswith(("Q", "DynamicQuantize")) or "Integer" in op):
        return "int8"
    return next((_TYPES.get(name, name) for tensor in details.input_type_shape for name in tensor), None)


class _Calls:
    """Adds up each node's time over the calls. The first is the warm-up, and counts only if it is the only one."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[str, str | int], _Details] = {}
        self.total_us: dict[tuple[str, str | int], float] = defaultdict(float)
        self.latencies_us: list[float] = []
        self.waiting: list[_Event] = []
        self.count = 0

    def add(self, event: _Event, details: _Details) -> None:
        if details.op_name in _HAVE_BODIES:
            # Its time includes that of its body, whose kernels are listed too.
            start = len(self.waiting)
            while start and self.waiting[start - 1].ts + self.waiting[start - 1].dur >= event.ts:
                start -= 1
            self.waiting[start:] = [e for e in self.waiting[start:] if e.tid != event.tid or e.ts < event.ts]
        self.waiting.append(event)

    def _take(self, call: _Event) -> list[_Event]:
        """Several threads may call one session at once, and one call may use several threads."""
        events, self.waiting = self.waiting, []
        own = {event.name for event in events if event.tid == call.tid}
        rivals = {event.tid for event in events if event.tid != call.tid and (event.name in own or event.ts < call.ts)}
        if rivals:
            self.waiting = [event for event in events if event.tid in rivals]
            return [event for event in events if event.tid not in rivals]
        return events

    def end(self, call: _Event) -> None:
        self.count += 1
        if self.count == 2:
            self.total_us.clear()
        self.latencies_us.append(call.dur)
        for event in self._take(call):
            assert event.args
            key = (event.name, event.args.node_index)
            self.nodes[key] = event.args
            self.total_us[key] += event.dur


def _kernel(name: str, details: _Details, time_ms: float) -> Json:
    device = details.provider.removesuffix("ExecutionProvider").upper()
    inserted = details.op_name in _INSERTED or name.startswith("InsertedPrecisionFreeCast")
    return kernel(
        name,
        details.op_name or "unknown",
        time_ms,
        kernel=f"{details.op_name} ({details.provider})" if details.provider else None,
        device=device.lower() if device == "CUDA" else device or None,
        precision=_precision(details),
        inserted=inserted,
        sources=[] if inserted else [name],
    )


def _gpu_times(profile: Profile, launched: list[tuple[str, float, float]], since_us: float, calls: int) -> None:
    """A node's own event times only the launch. The kernels follow at the end of the file, with their node's name."""
    total_us: dict[str, float] = defaultdict(float)
    for name, start_us, duration_us in launched:
        total_us[name.removesuffix(_SUFFIX)] += duration_us if start_us >= since_us else 0
    on_device = [each for each in profile.kernels if each["device"] in ("cuda", "ROCM")]
    if any(each["name"] in total_us for each in on_device):
        for each in on_device:
            each.update(host_ms=each["time_ms"], time_ms=total_us.get(each["name"], 0) / 1e3 / calls)
    elif on_device:
        profile.notes["host_times"] = (
            "The profile holds no GPU kernels, so a layer's time is the host's, which may be only that of its launch. "
            "For the GPU's times, use a build of ONNX Runtime with CUDA profiling."
        )


def read(source: Source) -> Profile:
    events, calls, seen, warm_us = Events(source, _Event), _Calls(), 0, 0.0
    launched: list[tuple[str, float, float]] = []
    for batch in events:
        seen += len(batch)
        for event in batch:
            if event.cat == "Node" and event.args and event.name.endswith(_SUFFIX):
                calls.add(event, event.args)
            elif event.name == "model_run":
                calls.end(event)
                warm_us = event.ts if calls.count == 2 else warm_us
            elif event.cat == "Kernel" and event.args and event.args.parent_name:
                launched.append((sys.intern(event.args.parent_name), event.ts, event.dur))
    if calls.waiting and not calls.count:
        raise cut_short("it ends within the first call")
    if not calls.total_us:
        raise Unreadable("holds no call of the model. Run the session before `end_profiling()`.")
    samples_ms = [duration / 1e3 for duration in calls.latencies_us[calls.count > 1 :]]
    kernels = [
        _kernel(key[0].removesuffix(_SUFFIX), calls.nodes[key], total / 1e3 / len(samples_ms))
        for key, total in calls.total_us.items()
    ]
    profile = Profile("ONNX Runtime profile", "onnxruntime", kernels, samples_ms=samples_ms)
    profile.stated["first_inference_ms"] = calls.latencies_us[0] / 1e3
    _gpu_times(profile, launched, warm_us, len(samples_ms))
    if calls.count == 1:
        profile.notes["includes_warm_up"] = "It holds one call, which is the slow first one. Record several."
    if calls.waiting:
        cause = "ONNX Runtime stops at a million events" if seen >= _MOST_EVENTS else "the file may be cut short"
        profile.notes["incomplete_profile"] = f"Its last call is incomplete, and was left out: {cause}."
    events.note_open_end(profile)
    return profile
