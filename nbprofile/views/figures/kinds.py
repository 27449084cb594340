"""The kinds of plot. The first of each table is the default."""

from collections.abc import Callable
from typing import Any

import plotly.graph_objects as go

from ...analysis.tuning.quality import Limits
from ...api.comparison import Comparison
from ...api.run import Run
from ...user.errors import Error, did_you_mean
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
_WITHOUT_LAYERS = ("summary", "tradeoff", "latency", "monitor")


def kinds(result: Run | Comparison) -> dict[str, Callable[[Any], go.Figure]]:
    return {draw.__name__: draw for draw in (_OF_A_RUN if isinstance(result, Run) else _OF_A_COMPARISON)}


def worth_showing(result: Run | Comparison, has_layers: bool) -> list[str]:
    found = [kind for kind in kinds(result) if has_layers or kind in _WITHOUT_LAYERS]
    # With one batch and one request, throughput is only the latency again.
    runs = result.runs if isinstance(result, Comparison) else []
    loads = {(run._summary["batch"], run._record["environment"].get("requests")) for run in runs}
    return [kind for kind in found if kind != "tradeoff" or len(loads) > 1 or kind == telling(result)]


def telling(result: Run | Comparison) -> str:
    """The kind that says most about this result."""
    if isinstance(result, Run):
        return "layers"
    if result._tuning:
        return "tradeoff"
    models = [run for run in result.runs if not run._record.get("script") and run._record["kernels"]]
    return "waterfall" if len(models) == 2 == len(result.runs) else "summary"


def plot(result: Run | Comparison, kind: str | None, within: Limits | None = None) -> go.Figure:
    known = kinds(result)
    if kind is None:
        kind = next(iter(known))
    if not isinstance(kind, str) or kind not in known:
        hint = did_you_mean(str(kind), known)
        raise Error(f'A {type(result).__name__} has no plot "{kind}".{hint} The kinds: {", ".join(known)}.')
    return tradeoff(result, within) if kind == "tradeoff" and isinstance(result, Comparison) else known[kind](result)
