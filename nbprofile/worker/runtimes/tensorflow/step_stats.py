"""Reads what a traced call of a session reports.

`/job:…/device:GPU:0` lists each operation as the host ran it. The GPU's own work is listed twice: under its stream,
such as `/device:GPU:0/stream:7`, and again under `stream:all` if it is a kernel, or `memcpy` if it is a copy.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ...shared.timelines import Bar
from .edges import node_of
from .executions import Execution

# "[allocations] name = Op(input, input)". That of a transfer has no closing bracket.
_LABEL = re.compile(r" = (\w+)\((?:(.*)\)$)?")
# By TensorFlow's DataType.
_PRECISIONS = {1: "fp32", 2: "fp64", 3: "int32", 4: "int8", 6: "int8", 9: "int64", 10: "bool", 11: "int8", 12: "int8"}
_PRECISIONS.update({14: "bf16", 19: "fp16"})


def _is_hosts(listed: Any) -> bool:
    return listed.device.startswith("/job:") and "/stream" not in listed.device and "/memcpy" not in listed.device


def executions(step_stats: Any, gpu: str) -> Iterator[Execution]:
    """Each operation as the host ran it. `gpu` is what to call the session's only GPU."""
    origin_ns = None
    for listed in filter(_is_hosts, step_stats.dev_stats):
        device = gpu if "GPU:" in listed.device.upper() else "CPU"
        for node in listed.node_stats:
            label = _LABEL.search(node.timeline_label)
            if label:
                # As a float, the time since 1970 would lose the microseconds.
                origin_ns = origin_ns or node.all_start_nanos
                yield Execution(
                    node.node_name,
                    label[1],
                    device,
                    (node.all_start_nanos - origin_ns) / 1e6,
                    max(0, node.op_end_rel_nanos - node.op_start_rel_nanos) / 1e6,
                    node.all_end_rel_nanos / 1e6,
                    _PRECISIONS.get(node.output[0].tensor_description.dtype) if node.output else None,
                    [node_of(name) for name in (label[2] or "").split(", ") if name and name[0] != "^"],
                )


def gpu_work(step_stats: Any, gpu: str) -> Iterator[tuple[str, str, str, float]]:
    for listed in step_stats.dev_stats:
        # "stream:" with no number holds what is neither kernel nor copy, such as a memset, and is listed only there.
        if listed.device.endswith(("/stream:all", "/memcpy", "/stream:")):
            for node in listed.node_stats:
                kernel = node.timeline_label.partition(" regs:")[0].partition(" kind_src:")[0] or node.node_name
                kernel = kernel.split()[0] if listed.device.endswith("/memcpy") else kernel
                yield node.node_name, gpu, kernel, node.all_end_rel_micros / 1e3


def bars(step_stats: Any, gpu: str) -> Iterator[Bar]:
    """Each operation on its thread of the host, and each kernel and copy on its stream."""
    # As a float, the time since 1970 would lose the fractions of a microsecond.
    origin_us = min((node.all_start_micros for each in step_stats.dev_stats for node in each.node_stats), default=0)
    for listed in step_stats.dev_stats:
        stream = re.search(r"/stream:(\d+)", listed.device)
        for node in listed.node_stats:
            if _is_hosts(listed):
                start_us, duration_us = (node.all_start_nanos - origin_us * 1000) / 1e3, node.all_end_rel_nanos / 1e3
                yield Bar(start_us, duration_us, node.node_name, node.thread_id, node.node_name)
            elif stream:
                name, track = node.node_name.partition(":")[0], f"{gpu} stream {stream[1]}"
                yield Bar(node.all_start_micros - origin_us, node.all_end_rel_micros, name, track, name)
