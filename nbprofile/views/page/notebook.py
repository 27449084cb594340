"""A result in a notebook."""

import html
import json
from contextlib import suppress
from typing import Any

from IPython.display import display

from ...analysis.phrases import number
from ...api.comparison import Comparison, as_shown
from ...api.run import Run
from ...user.console import in_notebook
from ..code import repeat
from ..figures import kinds
from ..templating import render
from . import terminal
from .content import page

_ROWS = 10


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


def text_bundle(result: Run | Comparison) -> dict[str, Any]:
    return {"text/html": render("cell.html", page=page(result, _ROWS)), "text/plain": terminal.as_text(result)}


def kept_bundle(result: Run | Comparison, mark: str) -> dict[str, Any]:
    """What stays of a dashboard's result when its kernel is gone."""
    python = repeat.reopening(result)
    return {"text/html": render("kept.html", mark=mark, page=page(result, _ROWS), python=python), "text/plain": python}


def bundles(result: Run | Comparison) -> list[dict[str, Any]]:
    """What a cell shows of a result."""
    result = as_shown(result)
    if isinstance(result, Run) and not result._record["kernels"]:
        return [text_bundle(result)]
    return [text_bundle(result), figure_bundle(kinds.plot(result, kinds.telling(result)))]


def show(result: Run | Comparison) -> None:
    for bundle in bundles(result) if in_notebook() else [{"text/plain": terminal.as_text(result)}]:
        display(bundle, raw=True)
