"""The counters as JSON. Python writes numbers as text, and C++ as numbers."""

import msgspec

from ..cells import amount
from ..profile import Profile
from ..source import Source, Unreadable
from .counters import Request, Row, add_counters


class _Node(msgspec.Struct):
    name: str
    status: str
    node_type: str
    exec_type: str
    real_time: float | str
    cpu_time: float | str


class _Table(msgspec.Struct):
    nodes: list[_Node]
    total_real_time: float | str | None = None


class _Report(msgspec.Struct):
    avg_performance: _Table | None = None
    detailed_performance: tuple[_Table, ...] = ()


def _row(node: _Node) -> Row:
    times = (amount(time, f"layer {node.name}") for time in (node.real_time, node.cpu_time))
    return Row(node.name, node.status.endswith("EXECUTED"), node.node_type, node.exec_type, *times)


def requests(source: Source) -> list[Request]:
    report = msgspec.convert(source.document(), _Report)
    if report.avg_performance and len(report.avg_performance.nodes) == 1:
        raise Unreadable(
            "holds only the first layer, through a bug in Python's benchmark_app. "
            "Run that with -report_type detailed_counters, or without -json_stats."
        )
    return [
        Request(
            list(map(_row, table.nodes)),
            None if table.total_real_time is None else amount(table.total_real_time, "the total"),
        )
        for table in ([report.avg_performance] if report.avg_performance else report.detailed_performance)
    ]


def read(source: Source) -> Profile:
    return add_counters(Profile("benchmark_app counters", "openvino"), requests(source))
