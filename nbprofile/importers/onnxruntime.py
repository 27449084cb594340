"""ONNX Runtime's profile."""

from typing import Annotated, Any, TypedDict

import msgspec

from ..worker.shared import onnxruntime_profile
from ..worker.shared.json_types import Json
from ..worker.shared.measurements import RuntimeKernel
from ..worker.shared.onnxruntime_profile import Reader, Totals
from .events import Events
from .profile import Profile, kernel
from .source import Source, Unreadable, cut_short

_MOST_EVENTS = 1_000_000
# About the least that the profiler adds to a call for each node, and the share of a call from which that matters.
_EVENT_MS, _NOTABLE_COST = 0.005, 0.05


class _Details(TypedDict, total=False):
    op_name: str
    provider: str
    parent_name: str
    stream: str | int
    node_index: str | int
    input_type_shape: tuple[dict[str, Any], ...]
    output_type_shape: tuple[dict[str, Any], ...]


class _Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    tid: int | str = 0
    ts: float = 0
    dur: Annotated[float, msgspec.Meta(ge=0)] = 0
    args: _Details | None = None


def _kernel(row: RuntimeKernel) -> Json:
    known: Json = {key: value for key, value in row.items() if key not in ("origins", "reads")}
    return kernel(**known, sources=[] if row["inserted"] else row["origins"])


def _note_cost(profile: Profile, totals: Totals) -> None:
    """Say so where the profiler's cost matters. The file holds no call without it, so it cannot be taken out."""
    events = sum(node.executions for node in totals.nodes()) / totals.calls
    if events * _EVENT_MS > _NOTABLE_COST * min(profile.samples_ms):
        profile.notes["counter_cost"] = (
            f"These are the profiler's own figures. It adds some microseconds to each of {events:,.0f} nodes in a "
            "call, so the latency and the small layers read high. For figures without that cost, `profile` the model."
        )


def read(source: Source) -> Profile:
    events, reader, totals, seen = Events(source, _Event), Reader(), Totals(), 0
    latencies_ms: list[float] = []
    since_us = 0.0
    for batch in events:
        seen += len(batch)
        for call in reader.calls(map(msgspec.structs.asdict, batch)):
            # The first call is the warm-up, and counts only if it is the only one.
            if len(latencies_ms) == 1:
                totals, since_us = Totals(), call.start_us
            totals.add(call)
            latencies_ms.append(call.duration_us / 1e3)
    if reader.waiting and not latencies_ms:
        raise cut_short("it ends within the first call")
    kernels = list(map(totals.kernel, totals.nodes()))
    if not kernels:
        raise Unreadable("holds no call of the model. Run the session before `end_profiling()`.")
    has_device_times = onnxruntime_profile.use_device_times(kernels, reader.device_times_us(since_us), totals.calls)
    profile = Profile("ONNX Runtime profile", "onnxruntime", list(map(_kernel, kernels)))
    profile.samples_ms, profile.timeline = latencies_ms[-totals.calls :], reader.timeline(totals.fastest)
    profile.stated["first_inference_ms"] = latencies_ms[0]
    if not has_device_times and any(map(onnxruntime_profile.is_asynchronous, kernels)):
        profile.notes["host_times"] = (
            "The profile holds no GPU kernels, so a layer's time is the host's, which may be only that of its launch. "
            "For the GPU's times, use a build of ONNX Runtime with CUDA profiling."
        )
    if compiled := onnxruntime_profile.subgraph_note(kernels):
        profile.notes["compiled_subgraph"] = compiled
    _note_cost(profile, totals)
    if len(latencies_ms) == 1:
        profile.notes["includes_warm_up"] = "It holds one call, which is the slow first one. Record several."
    if reader.waiting:
        cause = "ONNX Runtime stops at a million events" if seen >= _MOST_EVENTS else "the file may be cut short"
        profile.notes["incomplete_profile"] = f"Its last call is incomplete, and was left out: {cause}."
    events.note_open_end(profile)
    return profile
