"""Figures of one run."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

import plotly.graph_objects as go

from ...analysis.phrases import count, ms
from ...analysis.summary import latencies
from ...worker.shared.json_types import JsonView
from ..data import RunData
from . import graph_figure, shared_figures
from .style import HOVER, NEUTRAL, colour, figure, plain, rows_figure

MOST_BARS = 20
_MOST_POINTS = 5000
_MOST_SPANS = 1000


def _timed(run: RunData) -> list[JsonView]:
    kernels = enumerate(run.record["kernels"])
    return [{**kernel, "position": position} for position, kernel in kernels if kernel["time_ms"] is not None]


def _hover(kernel: JsonView) -> str:
    details = [kernel[key] for key in ("op", "kernel", "device", "precision") if kernel[key]]
    return f"<b>{plain(kernel['layer'][-200:])}</b><br>{ms(kernel['time_ms'])}<br>{plain(' · '.join(details))}"


def _devices(kernels: Sequence[JsonView], run: RunData) -> list[str | None]:
    """The run's own device comes first, and so keeps the first colour."""
    return sorted(
        {kernel["device"] for kernel in kernels},
        key=lambda name: (name != run.summary["device"], name == "CPU", name or ""),
    )


def layers(run: RunData) -> go.Figure:
    timed = _timed(run)
    slowest = sorted(timed, key=lambda kernel: -kernel["time_ms"])[:MOST_BARS]
    title = f"The {len(slowest)} slowest of {len(timed):,} layers" if len(timed) > len(slowest) else "Time per layer"
    drawn = rows_figure(title, "ms per inference", [kernel["layer"] for kernel in slowest])
    devices = _devices(slowest, run)
    for position, device in enumerate(devices):
        rows = [(row, kernel) for row, kernel in enumerate(slowest) if kernel["device"] == device]
        drawn.add_bar(
            x=[kernel["time_ms"] for _, kernel in rows],
            y=[row for row, _ in rows],
            customdata=[kernel["position"] for _, kernel in rows],
            hovertext=[_hover(kernel) for _, kernel in rows],
            hovertemplate=HOVER,
            orientation="h",
            width=0.75,
            name=plain(device or "unknown"),
            marker_color=colour(position),
        )
    return drawn.update_layout(barmode="overlay", showlegend=len(devices) > 1)


def ops(run: RunData) -> go.Figure:
    times = defaultdict(list)
    for kernel in _timed(run):
        times[kernel["op"]].append(kernel["time_ms"])
    bars = [(op, sum(values), count(len(values), "layer"), colour(0)) for op, values in times.items()]
    if run.summary["outside_layers_ms"] > 0:
        bars.append(("outside layers", run.summary["outside_layers_ms"], "launching, copying, waiting", NEUTRAL))
    bars = sorted(bars, key=lambda bar: -bar[1])[:MOST_BARS]
    drawn = rows_figure("Time per op type", "ms per inference", [bar[0] for bar in bars])
    return drawn.add_bar(
        x=[bar[1] for bar in bars],
        y=list(range(len(bars))),
        customdata=[bar[0] if bar[0] in times else None for bar in bars],
        hovertext=[f"<b>{plain(op)}</b><br>{ms(total)}<br>{detail}" for op, total, detail, _ in bars],
        hovertemplate=HOVER,
        orientation="h",
        marker_color=[bar[3] for bar in bars],
    )


def latency(run: RunData) -> go.Figure:
    summary = run.summary
    drawn = figure("Latency of each call", "call", "ms")
    step, start = summary["iterations"] // _MOST_POINTS + 1, 0
    for number, calls in enumerate(map(latencies, run.record["rounds"])):
        drawn.add_scatter(
            x=list(range(start, start + len(calls), step)),
            y=calls[::step],
            mode="markers",
            marker={"color": colour(number), "size": 5, "opacity": 0.7},
            name=f"round {number + 1}",
            hovertemplate="%{y:.4g} ms",
        )
        start += len(calls)
    if start:
        median = {"x": [0, start - 1], "y": [summary["latency_ms"]] * 2, "name": f"median, {ms(summary['latency_ms'])}"}
        drawn.add_scatter(**median, mode="lines", line={"color": NEUTRAL, "dash": "dash"}, hoverinfo="name")
    return drawn.update_yaxes(rangemode="tozero")


def timeline(run: RunData) -> go.Figure:
    timed = _timed(run)
    starts = list(accumulate((kernel["time_ms"] for kernel in timed), initial=0.0))
    ops_in_order = list(dict.fromkeys(kernel["op"] for kernel in timed))
    row_of = {op: row for row, op in enumerate(ops_in_order)}
    shown = sorted(sorted(range(len(timed)), key=lambda index: -timed[index]["time_ms"])[:_MOST_SPANS])
    title = "One inference" + (f": its {len(shown):,} slowest layers" if len(shown) < len(timed) else "")
    drawn = rows_figure(title, "ms, with the layers' mean times laid end to end", ops_in_order, row_px=26)
    devices = _devices(timed, run)
    for position, device in enumerate(devices):
        own = [index for index in shown if timed[index]["device"] == device]
        drawn.add_bar(
            base=[round(starts[index], 6) for index in own],
            x=[timed[index]["time_ms"] for index in own],
            y=[row_of[timed[index]["op"]] for index in own],
            customdata=[timed[index]["position"] for index in own],
            hovertext=[_hover(timed[index]) for index in own],
            hovertemplate=HOVER,
            orientation="h",
            width=0.7,
            name=plain(device or "unknown"),
            marker={"color": colour(position), "line": {"width": 0.5, "color": "rgba(160,200,230,0.9)"}},
        )
    return drawn.update_layout(barmode="overlay", showlegend=len(devices) > 1)


def roofline(run: RunData) -> go.Figure:
    return shared_figures.roofline([(run.name, run.record)])


def monitor(run: RunData) -> go.Figure:
    return shared_figures.monitor([("", run.record)])


def graph(run: RunData) -> go.Figure:
    return graph_figure.draw([(run.name, run.record, range(len(run.record["kernels"])))])
