"""Tries a piece of advice, by measuring it in turns with the run as it was."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..analysis.advice.remedies import outcome
from ..dispatch.model_files import check_unchanged
from ..record.schema import Record
from ..views.data import Data
from . import functions
from .comparison import comparison_data


class Trial(NamedTuple):
    record: Record
    model: Any
    # The run's options, and those that the advice asks for.
    variants: list[Mapping[str, Any]]

    def measure(self) -> str:
        """A sentence on what the advice gained or cost."""
        check_unchanged(self.record)
        measured = functions.sweep(self.model, variants=self.variants)
        return outcome(comparison_data(measured).compared.rows, *self.variants)


def trials(result: Data, model: Any) -> dict[str, Trial]:
    """The advice that can be tried, by its message. `model` is what was measured, for runs that have no file."""
    return {
        advice.message: Trial(run.record, run.record.get("reference") or model, [run.record["options"], advice.options])
        for run in reversed(result.runs)
        for advice in run.advice
        if advice.options and (run.record.get("reference") or model is not None)
    }
