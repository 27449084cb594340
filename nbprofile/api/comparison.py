"""Several runs side by side."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..record import schema
from ..storage import privacy
from ..storage.fileformat import Contents, Record
from .run import Run

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

    from ..analysis.compare.comparison import Compared
    from ..analysis.tuning.quality import Limits

_TRIAL_FIGURES = ("latency_ms", "throughput", "accuracy", "agreement")


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


class Tuning(NamedTuple):
    """What `tune` adds to its finalists."""

    within: Limits
    # The summaries of the candidates, as they were briefly measured.
    trials: Sequence[Mapping[str, Any]]

    def as_json(self) -> dict[str, Any]:
        trials = [{"run": row["run"], **{key: _finite(row[key]) for key in _TRIAL_FIGURES}} for row in self.trials]
        return {**{name: _finite(limit) for name, limit in self.within._asdict().items()}, "trials": trials}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Tuning:
        from ..analysis.tuning.quality import Limits

        trials = [
            {"run": trial["run"], **{key: math.nan if trial[key] is None else trial[key] for key in _TRIAL_FIGURES}}
            for trial in stored["trials"]
        ]
        return cls(Limits(stored["max_latency_ms"], stored["min_accuracy"]), trials)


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
        self._whole, self._entries, self._tuning = tuple(entries), tuple(map(privacy.public, entries)), tuning
        self._fallback_labels = fallback_labels or [None] * len(entries)

    @property
    def _id(self) -> str:
        return hashlib.sha256(" ".join(entry["id"] for entry in self._entries).encode()).hexdigest()[:8]

    @property
    def _is_one_run(self) -> bool:
        return len(self._entries) == 1 == len(self.runs) and not self._tuning

    def _outline(self) -> dict[str, Any]:
        """All that it holds besides its runs, as schema.Outline describes it."""
        variants = [
            {**{key: entry[key] for key in schema.Variant.__annotations__ if key in entry}, "fallback_label": label}
            for entry, label in zip(self._entries, self._fallback_labels, strict=True)
        ]
        return {"variants": variants, "tuning": self._tuning and self._tuning.as_json()}

    @classmethod
    def _from_outline(cls, outline: Mapping[str, Any], records: Sequence[Record]) -> Comparison:
        by_id = {record["id"]: record for record in records}
        entries = [
            by_id.get(variant["id"]) or {"error": f"Its run {variant['id']} was deleted or is damaged.", **variant}
            for variant in outline["variants"]
        ]
        labels = [variant["fallback_label"] for variant in outline["variants"]]
        return cls(entries, labels, outline["tuning"] and Tuning.from_json(outline["tuning"]))

    @cached_property
    def _compared(self) -> Compared:
        from ..analysis.compare.comparison import Compared

        return Compared(self._entries, self._fallback_labels)

    @property
    def runs(self) -> list[Run]:
        """The runs, without the variants that failed."""
        return [Run(entry) for entry in self._whole if "error" not in entry]

    @property
    def summary(self) -> pd.DataFrame:
        """A row per run: its summary, its ratio to the baseline with an interval, a verdict and an explanation."""
        from ..analysis.compare.comparison_tables import summary

        return summary(self._compared)

    @property
    def layers(self) -> pd.DataFrame:
        """A row per group of matching layers and run."""
        from ..analysis.compare.comparison_tables import layers

        return layers(self._compared)

    @property
    def advice(self) -> pd.DataFrame:
        """Every run's advice, and what to know about the comparison, largest saving first."""
        from ..analysis.compare.comparison_tables import advice

        return advice(self._compared)

    def best(self, max_latency_ms: float | None = None, min_accuracy: float | None = None) -> Run:
        """The run with the highest throughput within the limits. After `tune`, they default to its own.

        Without labels, `min_accuracy` is held against the agreement with the baseline.
        """
        from ..analysis.tuning import quality

        label = quality.best(self._compared.rows, self._limits(max_latency_ms, min_accuracy))["run"]
        return next(run for run, side in zip(self.runs, self._compared.sides, strict=True) if side.label == label)

    def _limits(self, max_latency_ms: float | None, min_accuracy: float | None) -> Limits:
        from ..analysis.tuning.quality import limits

        given, own = (max_latency_ms, min_accuracy), self._tuning.within if self._tuning else (None, None)
        return limits(*(usual if value is None else value for value, usual in zip(given, own, strict=True)))

    def plot(
        self, kind: str | None = None, *, max_latency_ms: float | None = None, min_accuracy: float | None = None
    ) -> Figure:
        """A Plotly figure. The limits are drawn in `tradeoff`.

        The kinds: summary (default), tradeoff, waterfall, layers, ops, latency, roofline, graph and monitor.
        """
        from ..views.figures.kinds import plot

        return plot(self, kind, self._limits(max_latency_ms, min_accuracy))

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write an .html report, an .ipynb notebook, the layers as .csv or .trace.json, or all of it as .nbprofile."""
        from ..views.export.formats import export

        return export(self, path)

    def __str__(self) -> str:
        from ..views.page.terminal import as_text

        return as_text(self)

    __repr__ = __str__

    def _ipython_display_(self) -> None:
        from ..views.page.notebook import show

        show(as_shown(self))


def as_shown(result: Run | Comparison) -> Run | Comparison:
    """A comparison of one run, as a job with one variant gives, is shown as that run."""
    return result.runs[0] if isinstance(result, Comparison) and result._is_one_run else result


def as_result(contents: Contents) -> Run | Comparison:
    """What a file holds, as the result that it was."""
    records, outline = contents
    return as_shown(Comparison._from_outline(outline, records) if outline else Comparison(records))


def as_contents(result: Run | Comparison) -> Contents:
    """What a file gets of a result. It holds nothing private."""
    shown = as_shown(result)
    if isinstance(shown, Run):
        return Contents([shown._record])
    return Contents([run._record for run in shown.runs], shown._outline())
