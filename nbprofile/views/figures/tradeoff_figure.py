"""Throughput against latency."""

from contextlib import suppress
from typing import Any

import plotly.graph_objects as go

from ...analysis.phrases import is_known, ms, number
from ...analysis.tuning import quality
from ...user.errors import Error
from ...worker.shared.json_types import JsonView
from ..data import ComparisonData
from .style import HOVER, NEUTRAL, colour, figure, plain, short


def _hover(row: JsonView) -> str:
    lines = [f"<b>{plain(row['run'])}</b>", f"{number(row['throughput'])} samples/s", ms(row["latency_ms"])]
    word = "accuracy" if is_known(row["accuracy"]) else "agreement"
    return "<br>".join(lines + [f"{word} {quality.quality(row):.1%}"] * is_known(quality.quality(row)))


def _points(rows: list[JsonView]) -> dict[str, Any]:
    values = {"x": [row["latency_ms"] for row in rows], "y": [row["throughput"] for row in rows]}
    return {**values, "hovertext": list(map(_hover, rows)), "hovertemplate": HOVER}


def tradeoff(comparison: ComparisonData, within: quality.Limits | None = None) -> go.Figure:
    within, measured = within or comparison.limits(), [row for row in comparison.compared.rows if not row["error"]]
    drawn = figure("Throughput against latency: up and to the left is better", "ms per call", "samples/s", height=440)
    timed: list[JsonView] = [row for row in measured if is_known(row["latency_ms"]) and is_known(row["throughput"])]
    front = quality.pareto_front([row for row in timed if quality.is_accurate(row, within)])
    drawn.add_scatter(**_points(front), mode="lines", name="Pareto front", line={"color": NEUTRAL, "width": 2})
    if comparison.tuning:
        faint = {"color": NEUTRAL, "symbol": "circle-open", "size": 7}
        drawn.add_scatter(**_points(list(comparison.tuning.trials)), mode="markers", name="tried briefly", marker=faint)
    for position, row in enumerate(measured):
        if row in timed:
            symbol = "diamond" if row in front else "circle" if quality.is_accurate(row, within) else "x"
            name = short(row["run"]) + (" (not accurate enough)" if symbol == "x" else "")
            marker = {"color": colour(position), "size": 13 if row in front else 9, "symbol": symbol}
            drawn.add_scatter(**_points([row]), mode="markers", name=name, marker=marker)
    with suppress(Error):
        winner = quality.best(timed, within)
        drawn.add_annotation(
            text="best", x=winner["latency_ms"], y=winner["throughput"], ax=0, ay=-28, standoff=8, arrowcolor=NEUTRAL
        )
    if within.max_latency_ms is not None:
        limit = {"annotation_text": f"limit, {ms(within.max_latency_ms)}", "annotation_position": "bottom right"}
        drawn.add_vline(within.max_latency_ms, line={"color": NEUTRAL, "dash": "dash", "width": 1.5}, **limit)
    return drawn.update_xaxes(rangemode="tozero").update_yaxes(rangemode="tozero").update_layout(showlegend=True)
