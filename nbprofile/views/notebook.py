"""A result in a notebook."""

import html
import json
from typing import Any

from IPython.display import display

from ..analysis.phrases import number
from ..record.comparison import Comparison
from ..record.console import in_notebook
from ..record.run import Run
from . import figures, terminal
from .content import page
from .templating import render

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


def show(result: Run | Comparison) -> None:
    text = terminal.as_text(result)
    if not in_notebook():
        display({"text/plain": text}, raw=True)
        return
    display({"text/html": render("cell.html", page=page(result, _ROWS)), "text/plain": text}, raw=True)
    if isinstance(result, Run) and not result._record["kernels"]:
        return
    models = [run for run in result.runs if not run._record.get("script")] if isinstance(result, Comparison) else []
    kind = "waterfall" if len(models) == 2 else None
    figure = json.loads(figures.plot(result, kind).to_json())
    figure["config"] = {"displaylogo": False, "responsive": True}
    display({"application/vnd.plotly.v1+json": figure, "text/html": _as_bars(figure), "text/plain": ""}, raw=True)
