"""A figure as a notebook's output: for Plotly, and in plain HTML for viewers that lack it."""

import html
import json
from contextlib import suppress
from typing import Any

from ...analysis.phrases import number
from ..templating import render


def _as_bars(figure: dict[str, Any]) -> str:
    """A bar chart in plain HTML, for viewers without Plotly. Untrusted notebooks strip SVG."""
    names, bars = figure["layout"]["yaxis"]["ticktext"], []
    for trace in figure["data"]:
        colours = trace["marker"]["color"]
        for position, (row, length) in enumerate(zip(trace["y"], trace["x"], strict=True)):
            start = trace["base"][position] if "base" in trace else 0
            colour = colours if isinstance(colours, str) else colours[position]
            if length is not None:
                bars.append(
                    (row, html.unescape(names[row]), min(start, start + length), abs(length), number(length), colour)
                )
    widest = max((bar[2] + bar[3] for bar in bars), default=0) or 1
    rows = [
        (name, 80 * start / widest, 80 * size / widest, text, colour)
        for _, name, start, size, text, colour in sorted(bars)
    ]
    return render("bars.html", title=html.unescape(figure["layout"]["title"]["text"]), bars=rows)


def figure_bundle(drawn: Any) -> dict[str, Any]:
    figure = {**json.loads(drawn.to_json()), "config": {"displaylogo": False, "responsive": True}}
    plain = render("bars.html", title=html.unescape(drawn.layout.title.text or ""), bars=None)
    # The user may have added traces of any kind.
    with suppress(LookupError, TypeError):
        plain = _as_bars(figure)
    return {"application/vnd.plotly.v1+json": figure, "text/html": plain, "text/plain": ""}
