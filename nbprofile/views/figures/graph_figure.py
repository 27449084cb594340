"""The executed graph, coloured by time.

Its boxes are bars: they scale with the zoom, and Plotly hides their text when it gets too small to read. It lays
all of that text out on every move, so a large graph is labelled by points, of which only those in view are drawn.
"""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import plotly.graph_objects as go

from ...analysis.phrases import listing, ms, percent
from ...analysis.summary import counted_ms
from ...record.schema import Kernel
from ..data import Data
from .graph_layout import Cell, place
from .style import NEUTRAL, add_bars, figure, kernel_facts, plain

_MOST_RUNS, _MOST_BOXES = 4, 1500
_WIDTH, _HEIGHT = 0.86, 0.68
_ROWS_IN_VIEW, _COLUMNS_IN_VIEW = 10, (3, 4)
_TEXT_LENGTH = 22
_PLACES_TO_GO = 10
_MOST_OUTLINED = 60
_MOST_SCALED, _MOST_LABELS = 200, 60
# One hue from light to dark, which needs no colour vision.
_SCALE = ["#fff4dc", "#fdc66b", "#e8832a", "#8c3a04"]


class _Box(NamedTuple):
    name: str
    detail: str
    hover: str
    time_ms: float | None
    reads: list[int]
    selects: int


def _end(text: str) -> str:
    return text if len(text) <= _TEXT_LENGTH else f"…{text[1 - _TEXT_LENGTH :]}"


def _box(kernel: Kernel, position: int, selects: int, total_ms: float) -> _Box:
    fused = [] if kernel["inserted"] else [name for name in kernel["sources"] if name != kernel["layer"]]
    lines = [
        f"{ms(kernel['time_ms'])}, {percent(kernel['time_ms'] and kernel['time_ms'] / total_ms)}",
        kernel_facts(kernel),
    ]
    lines += [f"fused with {listing([name[-60:] for name in fused], 6)}"] if fused else []
    own = [re.sub(r".*[./](?=\D)", "", name) for name in fused]
    detail = f"+ {', '.join(own)}" if fused else kernel["op"]
    detail = detail if len(detail) < _TEXT_LENGTH - 4 else f"+ {len(fused)} fused" if fused else _end(detail)
    reads = [other for other in kernel.get("reads", ()) if other < position]
    return _Box(kernel["layer"], detail, "<br>".join(map(plain, lines)), kernel["time_ms"], reads, selects)


def _merged(boxes: Sequence[_Box], size: int) -> list[_Box]:
    """Blocks of kernels that run one after the other, each called after its slowest."""
    blocks = []
    for number, start in enumerate(range(0, len(boxes), size)):
        members = boxes[start : start + size]
        slowest = max(members, key=lambda box: box.time_ms or 0)
        time_ms, others = math.fsum(box.time_ms or 0 for box in members), f"and {len(members) - 1} more"
        reads = sorted({other // size for box in members for other in box.reads} - {number})
        blocks.append(_Box(slowest.name, others, f"{others}: {ms(time_ms)}", time_ms, reads, slowest.selects))
    return blocks


def _edge(start: Cell, end: Cell) -> list[tuple[float | None, float | None]]:
    top, bottom = start.row + _HEIGHT / 2, end.row - _HEIGHT / 2
    points: list[tuple[float | None, float | None]] = [(start.column, top)]
    if end.row - start.row > 1:
        # A long edge runs in the gap between two columns, where it passes behind no box.
        side = -1 if end.column < start.column else 1
        gap = start.column + side * (0.5 + 0.02 * (start.row % 5 - 2))
        points += [(gap, start.row + 0.5), (gap, end.row - 0.5)]
    return [*points, (end.column, bottom), (None, None)]


def _view(row: float, column: float, columns: int) -> dict[str, list[float]]:
    top, left = max(-1.1, row - _ROWS_IN_VIEW / 2), max(0, column - columns + 1) - 0.6
    return {"xaxis.range": [left, left + columns + 0.2], "yaxis.range": [top + _ROWS_IN_VIEW + 0.5, top]}


def _add_boxes(drawn: go.Figure, placed: Sequence[tuple[_Box, Cell]]) -> None:
    texts = [f"<b>{plain(_end(box.name))}</b><br>{ms(box.time_ms)} · {plain(box.detail)}" for box, _ in placed]
    most_ms, is_large = max((box.time_ms or 0 for box, _ in placed), default=0) or 1, len(placed) > _MOST_SCALED
    inks = ["#fff" if (box.time_ms or 0) > 0.82 * most_ms else "#111" for box, _ in placed]
    add_bars(
        drawn,
        [_WIDTH] * len(placed),
        [f"<b>{plain(box.name[-200:])}</b><br>{box.hover}" for box, _ in placed],
        base=[cell.column - _WIDTH / 2 for _, cell in placed],
        y=[cell.row for _, cell in placed],
        width=_HEIGHT,
        text=None if is_large else texts,
        textfont={"color": inks},
        textposition="inside",
        insidetextanchor="middle",
        textangle=0,
        customdata=[box.selects for box, _ in placed],
        marker={
            "color": [math.nan if box.time_ms is None else box.time_ms for box, _ in placed],
            "colorscale": _SCALE,
            "cmin": 0,
            "cmax": most_ms,
            "cornerradius": 4,
            "line": {"width": 0.5, "color": NEUTRAL},
            "colorbar": {"title": {"text": "ms"}, "thickness": 10, "outlinewidth": 0, "len": 0.6},
        },
    )
    if is_large:
        drawn.add_scatter(
            x=[cell.column for _, cell in placed],
            y=[cell.row for _, cell in placed],
            text=texts,
            mode="markers+text",
            marker={"opacity": 0, "maxdisplayed": _MOST_LABELS},
            textfont={"size": 10, "color": inks},
            hoverinfo="skip",
        )


def graph(result: Data) -> go.Figure:
    """Several runs stand side by side, on one scale of colours."""
    drawn, runs, remarks = figure("", "", height=580), result.labelled, []
    if len(runs) > _MOST_RUNS:
        runs, remarks = runs[:_MOST_RUNS], [f"the first {_MOST_RUNS} runs"]
    size = math.ceil(max(1, *(len(record["kernels"]) for _, record, _ in runs)) / _MOST_BOXES)
    remarks += [f"{size} kernels to a box"] if size > 1 else []
    placed: list[tuple[_Box, Cell]] = []
    edges, columns, owners = [], 0, {}
    for label, record, rows in runs:
        total_ms = counted_ms(record) or math.nan
        boxes = [_box(kernel, n, rows[n], total_ms) for n, kernel in enumerate(record["kernels"])]
        boxes = _merged(boxes, size) if size > 1 else boxes
        linked = any(box.reads for box in boxes)
        cells = place([box.reads for box in boxes]) if linked else [Cell(row, 0) for row in range(len(boxes))]
        cells = [Cell(cell.row, cell.column + columns) for cell in cells]
        remarks += [] if linked or len(boxes) < 2 else ["in order of execution where no edges are known"]
        for box, cell in zip(boxes, cells, strict=True):
            edges += [point for other in box.reads for point in _edge(cells[other], cell)]
            placed.append((box, cell))
            owners[cell] = f" ({_end(label)})" if len(runs) > 1 else ""
        if len(runs) > 1:
            drawn.add_annotation(text=f"<b>{plain(_end(label))}</b>", x=columns, y=1, yref="paper", yanchor="bottom")
        columns = max((cell.column for cell in cells), default=columns) + 1

    line = {"color": NEUTRAL, "width": 1}
    drawn.add_scatter(x=[x for x, _ in edges], y=[y for _, y in edges], mode="lines", line=line, hoverinfo="skip")
    _add_boxes(drawn, placed)

    in_view = min(max(columns, _COLUMNS_IN_VIEW[0]), _COLUMNS_IN_VIEW[1])
    last_row = max((cell.row for _, cell in placed), default=0)
    places: list[tuple[str, dict[str, Any]]] = [
        ("Start", _view(0, 0, in_view)),
        ("Whole graph", {"xaxis.range": [-0.6, max(columns, in_view) - 0.4], "yaxis.range": [last_row + 1, -1]}),
    ]
    for box, cell in sorted(placed, key=lambda pair: -(pair[0].time_ms or 0))[:_PLACES_TO_GO]:
        places.append((f"{plain(_end(box.name))}, {ms(box.time_ms)}{plain(owners[cell])}", _view(*cell, in_view)))
    # From afar, outlines and edges would cover the colours.
    near = [label != "Whole graph" or last_row < _MOST_OUTLINED for label, _ in places]
    buttons = [
        {
            "label": label,
            "method": "update",
            "args": [{"visible": [close, True, close][: len(drawn.data)], "marker.line.width": 0.5 * close}, view],
        }
        for (label, view), close in zip(places, near, strict=True)
    ]
    menu = {"buttons": buttons, "x": 0, "xanchor": "left", "y": 1, "yanchor": "bottom", "pad": {"b": 22}}
    menu.update(bgcolor="#fff", font={"color": "#333"})
    title = "; ".join(["The executed graph", *dict.fromkeys(remarks)])
    drawn.update_layout(
        {"title.text": title, **places[0][1]},
        barmode="overlay",
        dragmode="pan",
        uirevision=True,
        showlegend=False,
        uniformtext={"mode": "hide", "minsize": 6},
        updatemenus=[menu],
        margin={"t": 100, "b": 8},
    )
    return drawn.update_xaxes(visible=False).update_yaxes(visible=False).update_annotations(showarrow=False)
