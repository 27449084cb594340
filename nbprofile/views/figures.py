"""The kinds of plot. The first of each table is the default."""

from collections.abc import Callable
from typing import Any

import plotly.graph_objects as go

from ..analysis.quality import Limits
from ..record.comparison import Comparison
from ..record.errors import Error, did_you_mean
from ..record.run import Run
from . import comparison_figures, run_figures
from .tradeoff_figure import tradeoff

_OF_A_RUN = (
    run_figures.layers,
    run_figures.ops,
    run_figures.latency,
    run_figures.timeline,
    run_figures.roofline,
    run_figures.graph,
    run_figures.monitor,
)
_OF_A_COMPARISON = (
    comparison_figures.summary,
    tradeoff,
    comparison_figures.waterfall,
    comparison_figures.layers,
    comparison_figures.ops,
    comparison_figures.latency,
    comparison_figures.roofline,
    comparison_figures.graph,
    comparison_figures.monitor,
)
WITHOUT_LAYERS = ("summary", "tradeoff", "latency", "monitor")


def kinds(result: Run | Comparison) -> dict[str, Callable[[Any], go.Figure]]:
    return {draw.__name__: draw for draw in (_OF_A_RUN if isinstance(result, Run) else _OF_A_COMPARISON)}


def telling(result: Run | Comparison) -> str:
    """The kind that says most about this result."""
    if isinstance(result, Run):
        return "layers"
    if result._tuning:
        return "tradeoff"
    models = [run for run in result.runs if not run._record.get("script")]
    return "waterfall" if len(models) == 2 else "summary"


def plot(result: Run | Comparison, kind: str | None, within: Limits | None = None) -> go.Figure:
    known = kinds(result)
    if kind is None:
        kind = next(iter(known))
    if not isinstance(kind, str) or kind not in known:
        hint = did_you_mean(str(kind), known)
        raise Error(f'A {type(result).__name__} has no plot "{kind}".{hint} The kinds: {", ".join(known)}.')
    return tradeoff(result, within) if kind == "tradeoff" and isinstance(result, Comparison) else known[kind](result)
