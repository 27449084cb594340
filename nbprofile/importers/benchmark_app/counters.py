"""Turns performance counters into kernels, whichever kind of file they came in."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ...worker.shared.json_types import Json
from ...worker.shared.openvino_counters import (
    HOST_LAYERS,
    NO_KERNELS,
    kernel_name,
    precision_in_name,
    runs_on_host,
    split_subgraph,
)
from ...worker.shared.operations import family
from ..profile import Profile, kernel, numbered
from ..source import Unreadable, several

STATUS = re.compile(r"(?:Status\.)?(EXECUTED|NOT_RUN|OPTIMIZED_OUT)", re.IGNORECASE)

_NO_LAYERS = {*NO_KERNELS, "Reorder"}
# benchmark_app feeds images as u8, and puts this before the model.
_PREPROCESSING = re.compile(r"Convert_\d+")
_DEVICES = {
    "GPU": re.compile(r"^GPU$|_gpu(_|$)|^ocl[:_]|^jit:|^reorder_data|^permute_(ref|tile)|^generic_eltwise|cpu_impl"),
    "NPU": re.compile(r"^(DPU|Shave|DMA)$"),
    "CPU": re.compile(r"^(jit_|brg|gemm_(mlas|blas|jit|any|acl)|ref_|unknown_|acl_|winograd_|mlas_)"),
}


class Row(NamedTuple):
    name: str
    executed: bool
    op: str
    kernel: str
    real_ms: float
    cpu_ms: float | None


class Request(NamedTuple):
    rows: list[Row]
    total_ms: float | None


def device_of(kernels: Sequence[str]) -> str | None:
    """The device of the plugin that gives its kernels such names. The counters themselves name none."""
    return next((device for device, names in _DEVICES.items() if any(map(names.search, kernels))), None)


def is_inserted(name: str, op: str) -> bool:
    return op in _NO_LAYERS or (op in ("Subgraph", "Convert") and bool(_PREPROCESSING.fullmatch(name)))


def _mean(requests: Sequence[Sequence[Row]]) -> list[Row]:
    """Each row's mean over the requests. Names may be cut to the same text, and sorted tables differ in order."""
    copies: dict[tuple[str, str, int], list[Row]] = defaultdict(list)
    for rows in requests:
        seen: Counter[tuple[str, str]] = Counter()
        for row in rows:
            seen[row.name, row.op] += 1
            copies[row.name, row.op, seen[row.name, row.op]].append(row)
    if any(len(rows) < len(requests) and any(row.real_ms for row in rows) for rows in copies.values()):
        raise several("tables with different layers")
    return [
        rows[0]._replace(
            executed=any(row.executed for row in rows),
            real_ms=sum(row.real_ms for row in rows) / len(requests),
            cpu_ms=None if rows[0].cpu_ms is None else sum(row.cpu_ms or 0 for row in rows) / len(requests),
        )
        for rows in copies.values()
    ]


def _is_ordered(rows: Sequence[Row]) -> bool:
    """Whether the rows stand in the order of execution. -pcsort sorts by time, and the GPU plugin by name."""
    pairs = list(pairwise(rows))
    by_time = all(a.real_ms >= b.real_ms for a, b in pairs)
    return len(rows) < 4 or not (by_time or all(a.name <= b.name for a, b in pairs))


def _served(name: str, layers: dict[str, Row]) -> list[Row]:
    """The layers that a reorder's name holds: "producer_nchw_nhwc_consumer" on a CPU, "layer_reorder_3" on a GPU."""
    joints = [joint.start() for joint in re.finditer("_", name[:2000])]
    parts = [name[at + 1 :] for at in joints] + [name[:at] for at in reversed(joints)]
    return [layers[part] for part in (name, *parts) if part in layers]


def _kernel(row: Row, device: str | None, layers: dict[str, Row]) -> Json:
    served = _served(row.name, layers) if row.op == "Reorder" else []
    producer = layers.get(row.name.rpartition("/")[0]) if row.op == "Result" else None
    served += [producer] if producer and producer.op in HOST_LAYERS else []
    known: Json = {
        "kernel": kernel_name(row.kernel),
        "device": device,
        "host_ms": None if device in ("CPU", None) or row.cpu_ms is None else round(row.cpu_ms, 9),
        "precision": precision_in_name(row.kernel, device),
    }
    if is_inserted(row.name, row.op):
        known.update(inserted=True, sources=[layer.name for layer in served if layer.executed][:1])
    if device == "GPU" and runs_on_host(row.op, row.kernel) and (served or row.op != "Result"):
        known["device"] = "CPU"
        # The plugin books it on the reorder or the result after it, and old versions as the host's time.
        time_ms = row.real_ms or row.cpu_ms
        if served and not served[0].executed:
            layer = served[0]
            known.update(layer=layer.name, sources=[layer.name], inserted=False, family=family(layer.op))
            return kernel(row.name, layer.op, time_ms, **known)
        return kernel(row.name, row.op, time_ms, **known)
    return kernel(row.name, row.op, row.real_ms, **known)


def _kernels(rows: Sequence[Row], devices: Sequence[str | None], ordered: bool) -> list[Json]:
    layers = {row.name: row for row in rows if row.op not in _NO_LAYERS}
    # Cut names collide. Only their order tells them apart, and without it they count as one layer.
    names = numbered(row.name for row in rows) if ordered else [row.name for row in rows]
    times = {row[4:] for row in layers.values() if row.real_ms}
    kernels: list[Json] = []
    by_name: dict[str, Json] = {}
    host = None
    for row, name, device in zip(rows, names, devices, strict=True):
        # The GPU plugin's Result can repeat its producer's time.
        if row.executed and not (device == "GPU" and row.op == "Result" and row.kernel != "CPU" and row[4:] in times):
            kernels.append(_kernel(row, device, layers))
            host = None if kernels[-1]["inserted"] else kernels[-1]
            if host and host["layer"] == row.name:
                host["sources"] = [name]
                by_name[row.name] = host
        elif kernel_name(row.kernel) or row.op in _NO_LAYERS:
            host = None
        elif host and ordered and device != "GPU":
            # The CPU plugin lists the layers that it fused into a kernel right after it.
            host["sources"].append(name)
    for row, device in zip(rows, devices, strict=True):
        parent = by_name.get(row.name.rpartition("/")[0])
        if parent and device == "GPU" and not row.executed and row.op not in _NO_LAYERS:
            parent["sources"].append(row.name)
    return kernels


def add_counters(profile: Profile, requests: Sequence[Request]) -> Profile:
    for rows, total_ms in requests:
        if total_ms is not None:
            profile.check_total([row.real_ms for row in rows], total_ms)
    # With fewer iterations than requests, some never ran.
    ran = [rows for rows, _ in requests if any(row.executed and (row.real_ms or row.cpu_ms) for row in rows)]
    if not ran:
        raise Unreadable("has no layer with a time. Run benchmark_app again with -pc or a -report_type with counters.")
    rows = _mean(ran)
    parts, names = zip(*(split_subgraph(row.name) for row in rows), strict=True)
    rows = [row._replace(name=name) for row, name in zip(rows, names, strict=True)]
    kernels = defaultdict(list)
    for row, part in zip(rows, parts, strict=True):
        kernels[part].append(row.kernel)
    asked = re.fullmatch(r"([A-Z]+)(\.\d+)?", profile.settings.get("device") or "")
    given = asked[1] if asked and asked[1] != "AUTO" else None
    devices = {part: given or device_of(own) for part, own in kernels.items()}
    profile.ordered = _is_ordered(ran[0])
    profile.kernels = _kernels(rows, [devices[part] for part in parts], profile.ordered)
    add_caveats(profile)
    return profile


def add_caveats(profile: Profile) -> None:
    beside_gpu = any(each["device"] == "GPU" for each in profile.kernels)
    # The CPU plugin's kernels have names of their own, and old GPU plugins timed the host's work on a reorder.
    if beside_gpu and any(
        each["op"] in HOST_LAYERS and each["kernel"] in (None, "CPU") and "_cldnn_" not in each["name"]
        for each in profile.kernels
    ):
        profile.notes["host_times"] = (
            "The GPU plugin's counters miss most of the work of a layer that runs on the CPU, so its time is too low. "
            "`nbprofile run` times it alone."
        )
    profile.notes["includes_warm_up"] = (
        "OpenVINO's counters are means that include the slow first inference, so after a short benchmark they are too "
        "high. `nbprofile run` leaves it out."
    )
