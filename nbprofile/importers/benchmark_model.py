"""The tables that benchmark_model prints, for TensorFlow and TFLite, as text or as CSV."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..worker.shared.json_types import Json
from ..worker.shared.operations import tflite_family
from . import cells
from .profile import Profile, adds_up, kernel
from .source import Source, Unreadable, cut_short, several

_HEADER = re.compile(r'\[node type\]|"?node type"?(?P<separator>[,;\t|])', re.IGNORECASE)
_FIGURE = re.compile(r"-?(\d[\d.,]*([eE][-+]?\d+)?|nan|inf) ?%?")
_SET_UP = {"ModifyGraphWithDelegate", "AllocateTensors"}
_TFLITE_NAME = re.compile(r"\[(.*)\](:\d+)?")


class _Row(NamedTuple):
    op: str
    name: str
    first_ms: float
    average_ms: float
    calls: float

    @property
    def time_ms(self) -> float:
        # The logs of 2018 give 0 calls.
        return self.average_ms * (self.calls or 1)


@dataclass
class _Table:
    """A "Run Order" table. The others repeat its rows."""

    # What was printed between the table before and this one.
    heading: str
    lines: list[tuple[int, str]] = field(default_factory=list)
    ended: bool = False
    timings: str = ""


def _tables(text: str) -> list[_Table]:
    tables: list[_Table] = []
    heading: list[str] = []
    for number, line in enumerate(cells.lines(text), 1):
        if "= Run Order =" in line:
            tables.append(_Table("\n".join(heading)))
            heading = []
        elif tables and "Timings (microseconds)" in line:
            tables[-1].timings, tables[-1].ended, heading = tables[-1].timings or line, True, []
        elif tables and ("=====" in line or "Number of nodes executed" in line):
            tables[-1].ended = True
        elif tables and not tables[-1].ended:
            tables[-1].lines.append((number, line))
        else:
            heading.append(line)
    return tables


def _rows(table: _Table) -> list[_Row]:
    start, header = next(((i, h) for i, (_, line) in enumerate(table.lines) if (h := _HEADER.search(line))), (0, None))
    if not table.ended:
        raise cut_short('it ends within its "Run Order" table')
    if not header:
        raise Unreadable('has a "Run Order" table without a "node type" column. Use the log as it was written.')
    separator, titles = header["separator"], header.string[header.start() :].lower()
    names = cells.split(titles, separator) if separator else re.findall(r"\[([^][]*)\]", titles)
    columns = [name.strip().replace("_", " ") for name in names if name.strip()][1:-1]
    if "avg ms" not in columns:
        raise Unreadable('has a "Run Order" table without an "avg ms" column. Use the log as it was written.')
    prefix, joint = cells.prefix_like(header.string[: header.start()]), ", " if separator else " "
    found = []
    for number, line in table.lines[start + 1 :]:
        line = cells.without(prefix, line)
        words = [word.strip() for word in cells.split(line, separator) if word.strip()] if separator else line.split()
        # Op types and names hold separators, so the run of figures between them is what places the columns.
        figures = "".join("1" if _FIGURE.fullmatch(word) else "0" for word in words)
        at = figures.find("1" * len(columns), 1)
        if at > 0 and at + len(columns) < len(words):
            values = dict(zip(columns, words[at:], strict=False))
            found.append((number, joint.join(words[:at]), joint.join(words[at + len(columns) :]), values))
        elif figures.count("1") > 2:
            raise Unreadable(f"has a damaged or cut row at line {number}. Copy or write it again, whole.")
    mark = cells.decimal_mark(values["avg ms"] for *_, values in found)
    wanted = ("first", "avg ms", "times called")
    return [
        _Row(op, name, *(cells.amount(values.get(column, 0), f"line {number}", mark) for column in wanted))
        for number, op, name, values in found
    ]


def _is_nested(table: _Table) -> bool:
    """Whether it lists a subgraph or a delegate's insides, whose time the operation that calls them has too."""
    return "Subgraph (index" in table.heading or "Delegate internal" in table.heading


def _figure(text: str, pattern: str) -> float:
    found = re.search(rf"{pattern}(\d[\d.]*(?:e[-+]?\d+)?)", text)
    return cells.amount(found[1], "a summary line") if found else 0


def _tflite_kernel(row: _Row) -> Json:
    outputs = _TFLITE_NAME.fullmatch(row.name)
    # A node is called after its outputs, and each of those after the layers that the converter fused.
    sources = list(dict.fromkeys(filter(None, re.split(", |;", outputs[1])))) if outputs else []
    on_gpu = "GpuDelegate" in row.op or "MetalDelegate" in row.op
    elsewhere = ("Delegate" in row.op and not re.search("XNNPack|Flex", row.op)) or row.op.endswith("custom-op")
    device = "GPU" if on_gpu else None if elsewhere else "CPU"
    return kernel(
        row.name, row.op, row.time_ms, family=tflite_family(row.op), sources=sources or [row.name], device=device
    )


def _tensorflow_kernels(rows: Sequence[_Row]) -> list[Json]:
    """One kernel for each node. On a GPU, a node has a row for its kernel and another for its launch."""
    launched = {row.name.removesuffix(" [Kernel]") for row in rows if row.name.endswith(" [Kernel]")}
    host_ms = {row.name: row.time_ms for row in rows if row.name in launched}
    kernels = []
    for row in (row for row in rows if row.name not in launched):
        name, on_gpu = row.name.removesuffix(" [Kernel]"), row.op.startswith("gpu:")
        known = {"device": "GPU" if on_gpu else None, "host_ms": host_ms.get(name), "inserted": "[MemCpy]" in name}
        kernels.append(kernel(name, row.op.removeprefix("gpu:"), row.time_ms, **known))
    return kernels


def _with_layers(profile: Profile, table: _Table, rows: list[_Row]) -> None:
    total_ms = (_figure(table.timings, "avg=") or _figure(table.timings, "curr=")) / 1e3
    outer = [row for row in rows if not row.name.startswith("Delegate/")]
    # Older versions list a delegate's operations beside the delegate itself.
    if any("Delegate" in row.op for row in outer) and adds_up([row.time_ms for row in outer], total_ms):
        rows = outer
    first_ms = _figure(table.timings, "first=") / 1e3
    if first_ms and all(row.first_ms == row.average_ms and not row.calls for row in rows):
        profile.notes["first_run_only"] = (
            f"This version of benchmark_model prints each layer's first run as its average: the rows add up to that "
            f"run's total of {first_ms:g} ms, and the mean total is {total_ms:g} ms. A newer one prints the means."
        )
        total_ms = first_ms
    if total_ms:
        profile.check_total([row.average_ms for row in rows for _ in range(min(int(row.calls), 10_000) or 1)], total_ms)
    profile.kernels = list(map(_tflite_kernel, rows)) if profile.runtime == "tflite" else _tensorflow_kernels(rows)


def read(source: Source) -> Profile:
    text = source.text
    tables = _tables(text)
    outer = [(table, _rows(table)) for table in tables if not _is_nested(table)]
    measured = [
        (table, rows)
        for table, rows in outer
        if {row.op for row in rows} - _SET_UP and "Benchmark Initialization" not in table.heading
    ]
    benchmarks = max(len(measured), len(re.findall("nference timings in us", text)))
    if benchmarks > 1:
        raise several(f"{benchmarks} runs of benchmark_model")
    if not measured and (tables or "Profiling Info" in text):
        raise cut_short("the table of the timed runs is missing")
    rows = measured[0][1] if measured else []
    is_lite = bool(re.search(r"Operator-wise|Inference \(avg\)|\.tflite", text)) or any(
        _TFLITE_NAME.fullmatch(row.name) for row in rows
    )
    profile = Profile(*(("TFLite benchmark log", "tflite") if is_lite else ("benchmark_model log", "tensorflow")))
    if measured:
        _with_layers(profile, *measured[0])
    else:
        profile.notes["no_layers"] = "The log has no layers. For TFLite, pass --enable_op_profiling=true."
    if len(outer) < len(tables):
        profile.notes["nested_layers"] = "Subgraphs and the insides of delegates count in the layer that calls them."
    model = re.search(r"Graph: \[([^]\n]+)\]", text)
    threads = _figure(text, r"(?:Num threads|#threads used for CPU inference): \[")
    profile.settings = {"model": model and re.split(r"[/\\]", model[1])[-1], "threads": int(threads)}
    profile.stated = {
        "latency_ms": _figure(text, r"(?:no stats|Inference \(avg\)|, Inference): ") / 1e3,
        "first_inference_ms": _figure(text, "First inference: ") / 1e3,
        "compile_ms": _figure(text, "Initialized session in (?=[\\d.]+ms)"),
    }
    profile.stated["is_mean"] = bool(profile.stated["latency_ms"])
    return profile
