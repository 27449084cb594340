"""Several runs side by side."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .fileformat import Record
from .run import Run

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

    from ..analysis.comparing import Compared
    from ..analysis.quality import Limits


class Tuning(NamedTuple):
    """What `tune` adds to its finalists."""

    within: Limits
    # The summaries of the candidates, as they were briefly measured.
    glances: Sequence[Mapping[str, Any]]


class Comparison:
    """The result of `sweep` or `compare`. The first run is the baseline."""

    __module__ = "nbprofile"

    def __init__(
        self,
        entries: Sequence[Record],
        fallback_labels: Sequence[str | None] | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        # An entry is a run's record, or the `name`, `options`, `settings` and `error` of a variant that failed.
        self._entries, self._tuning = tuple(entries), tuning
        self._fallback_labels = fallback_labels or [None] * len(entries)

    @cached_property
    def _compared(self) -> Compared:
        from ..analysis.comparing import Compared

        return Compared(self._entries, self._fallback_labels)

    @property
    def runs(self) -> list[Run]:
        """The runs, without the variants that failed."""
        return [Run(entry) for entry in self._entries if "error" not in entry]

    @property
    def summary(self) -> pd.DataFrame:
        """A row per run: its summary, its ratio to the baseline with an interval, a verdict and an explanation."""
        from ..analysis.comparison_tables import summary

        return summary(self._compared)

    @property
    def layers(self) -> pd.DataFrame:
        """A row per group of matching layers and run."""
        from ..analysis.comparison_tables import layers

        return layers(self._compared)

    @property
    def advice(self) -> pd.DataFrame:
        """Every run's advice, and what to know about the comparison, largest saving first."""
        from ..analysis.comparison_tables import advice

        return advice(self._compared)

    def best(self, max_latency_ms: float | None = None, min_accuracy: float | None = None) -> Run:
        """The run with the highest throughput within the limits. After `tune`, they default to its own.

        Without labels, `min_accuracy` is held against the agreement with the baseline.
        """
        from ..analysis import quality

        label = quality.best(self._compared.rows, self._limits(max_latency_ms, min_accuracy))["run"]
        return next(Run(side.record) for side in self._compared.sides if side.label == label)

    def _limits(self, max_latency_ms: float | None, min_accuracy: float | None) -> Limits:
        from ..analysis.quality import limits

        given, own = (max_latency_ms, min_accuracy), self._tuning.within if self._tuning else (None, None)
        return limits(*(usual if value is None else value for value, usual in zip(given, own, strict=True)))

    def plot(
        self, kind: str | None = None, *, max_latency_ms: float | None = None, min_accuracy: float | None = None
    ) -> Figure:
        """A Plotly figure. The limits are drawn in `tradeoff`.

        The kinds: summary (default), tradeoff, waterfall, layers, ops, latency, roofline, graph and monitor.
        """
        from ..views.figures import plot

        return plot(self, kind, self._limits(max_latency_ms, min_accuracy))

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write an .html report, an .ipynb notebook, the layers as .csv or .trace.json, or the runs as .nbprofile."""
        from ..views.export import export

        return export(self, path)

    def __str__(self) -> str:
        from ..views.terminal import as_text

        return as_text(self)

    __repr__ = __str__

    def _ipython_display_(self) -> None:
        from ..views.notebook import show

        show(self)
