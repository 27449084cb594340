"""Judges a comparison against a limit, for `--fail-slower`."""

from collections.abc import Sequence
from typing import Literal

from ..analysis.compare import gate
from . import functions
from .comparison import Comparison, comparison_data
from .run import Run


def failures(result: Run | Comparison) -> list[str]:
    """A sentence about each variant that failed."""
    rows = comparison_data(result).compared.rows if isinstance(result, Comparison) else []
    return [f"{row['run']} failed: {row['error']}" for row in rows if row["error"]]


def judge(
    comparison: Comparison, references: Sequence[str], allowed: float
) -> tuple[gate.Verdict | Literal["incomplete"], list[str]]:
    """The verdict on the comparison of these ids, names or files, and the sentences that give its reasons."""
    # A variant that failed has not been shown to be fast enough, and a failed baseline leaves nothing to judge by.
    # Runs that are named one by one are judged by themselves, whatever else failed in their sweep.
    names_a_result = any(isinstance(functions.open_result(each), Comparison) for each in references)
    if names_a_result and (failed := failures(comparison)):
        return "incomplete", failed
    # Where the first file holds several runs, they are all baselines.
    baselines = 1 if len(references) == 1 else len(functions.runs_in(references[0]))
    labelled = comparison_data(comparison).labelled
    candidates = [(run.label, run.record) for run in labelled[baselines:]]
    return gate.check([run.record for run in labelled[:baselines]], candidates, allowed)
