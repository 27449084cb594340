"""What templates/explorer.js shows of a result, in the report and in the dashboard: charts, layers and their details.

A figure's `customdata` is a row of the layer table, or an op type.
"""

import html
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...analysis.compare.comparison import Compared
from ...analysis.layers.kernel_shapes import kernel_shapes
from ...analysis.summary import counted_ms
from ...storage.fileformat import Record
from ...worker.shared.json_types import Json
from ..data import OLD, Data, RunData
from ..figures import kinds
from ..figures.style import colour
from .content import precision_changes


def column(title: str, kind: str = "text") -> Json:
    """The kinds: text; choice, which is text with a filter; number, percent and signed."""
    return {"title": title, "kind": kind}


def _rounded(value: float | None) -> float | None:
    return None if value is None or not math.isfinite(value) else float(f"{value:.5g}")


def _run_table(run: RunData) -> Json:
    kernels, total_ms = run.record["kernels"], counted_ms(run.record) or math.nan
    choices = ["op", *(["phase"] if any("phase" in kernel for kernel in kernels) else []), "device", "precision"]

    def row(position: int, kernel: Mapping[str, Any]) -> list[Any]:
        time_ms = kernel["time_ms"]
        rate = kernel["flops"] / time_ms / 1e6 if kernel.get("flops") and time_ms else None
        numbers = map(_rounded, (time_ms, time_ms and time_ms / total_ms, rate))
        return [kernel["layer"], *map(kernel.get, choices), *numbers, position + 1]

    columns = [column("Layer"), *(column(key.title(), "choice") for key in choices)]
    columns += [
        column("ms", "number"),
        column("Share", "percent"),
        column("GFLOP/s", "number"),
        column("Order", "count"),
    ]
    return {"columns": columns, "rows": [row(*pair) for pair in enumerate(kernels)], "sort": len(choices) + 1}


def _comparison_table(compared: Compared) -> Json:
    base, *others = compared.sides
    alignment, changes = compared.alignment, precision_changes(compared.sides)
    texts = [
        (column("Op type" if alignment.by_op else "Layer"), alignment.names),
        (column("Op", "choice"), alignment.ops),
    ]
    texts += [(column("Precision", "choice"), changes)] if changes else []
    numbers = [(column(base.label, "number"), base.groups.time_ms)]
    for side in others:
        numbers += [(column(side.label, "number"), side.groups.time_ms), (column("Δ", "signed"), side.groups.delta_ms)]
    values = [*(each for _, each in texts), *(map(_rounded, each.tolist()) for _, each in numbers)]
    columns, rows, first = [title for title, _ in (*texts, *numbers)], list(zip(*values, strict=True)), len(texts) + 2
    noise = {first + 2 * number: side.groups.within_noise.nonzero()[0].tolist() for number, side in enumerate(others)}
    note = "Times in ms. A difference in brackets is within noise."
    return {"columns": columns, "rows": rows, "sort": first if others else len(texts), "bracketed": noise, "note": note}


def _details(record: Record, rows: Sequence[int], count: int) -> list[list[list[Any]]]:
    """For each row of the table, this run's kernels in it."""
    found: list[list[list[Any]]] = [[] for _ in range(count)]
    for kernel, shapes, row in zip(record["kernels"], kernel_shapes(record), rows, strict=True):
        described = [kernel["kernel"] or kernel["op"], kernel["device"], kernel["precision"], shapes]
        found[row].append([*described, ", ".join(kernel["sources"]), _rounded(kernel["time_ms"])])
    return found


def _charts(result: Data, has_layers: bool) -> list[Json]:
    charts = []
    for kind in kinds.worth_showing(result, has_layers):
        drawn = kinds.plot(result, kind)
        if any(value is not None for trace in drawn.data for value in trace.y or ()):
            title = html.unescape(drawn.layout.title.text)
            charts.append({"kind": kind, "title": title, **json.loads(drawn.to_json())})
    return charts


def content(result: Data) -> Json:
    result = OLD(result)
    sides: list[tuple[str, Record, Sequence[int]]]
    if isinstance(result, RunData):
        table, sides = _run_table(result), [(result.name, result.record, range(len(result.record["kernels"])))]
    else:
        table = _comparison_table(result.compared)
        sides = [(side.label, side.record, side.assigned) for side in result.compared.sides]
    details = [_details(record, rows, len(table["rows"])) for _, record, rows in sides]
    return {
        "charts": _charts(result, bool(table["rows"])),
        "first": kinds.telling(result),
        "table": table,
        "runs": [{"label": side[0], "colour": colour(number)} for number, side in enumerate(sides)],
        # As text, so that a page parses it only when a layer is selected.
        "details": json.dumps(details, separators=(",", ":")),
    }
