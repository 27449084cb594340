"""The HTML report: one file that needs no network."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ...analysis.phrases import number
from ...storage import fileformat
from ...version import VERSION
from ..code import repeat
from ..code.deployment import winners_code
from ..data import ComparisonData, Data
from ..templating import render
from . import explorer
from .content import page


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}: ")
        else:
            text = (
                ", ".join(map(str, value))
                if isinstance(value, list)
                else number(value)
                if isinstance(value, float)
                else value
            )
            yield f"{prefix}{key}", "–" if text is None else str(text)


def report(result: Data) -> str:
    records = [run.record for run in result.runs]
    setups = [
        {
            "label": label,
            "command": repeat.command(record),
            "facts": [
                ("file saved" if "imported" in record else "measured", record["created"]),
                *_flat(record["environment"]),
            ],
        }
        for (label, _), record in zip(result.labelled, records, strict=True)
    ]
    return render(
        "report.html",
        page=page(result, None),
        content=explorer.content(result),
        python=repeat.repeating(result.entries),
        deployment=winners_code(result),
        imported=any("imported" in record for record in records),
        measured=any("imported" not in record for record in records),
        setups=setups,
        is_comparison=isinstance(result, ComparisonData),
        runs=fileformat.packed(result.contents),
        plotly=Markup(get_plotlyjs()),
        version=VERSION,
    )
