"""The HTML report: one file that needs no network."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ...analysis.phrases import number
from ...api.comparison import Comparison, as_contents
from ...api.run import Run
from ...storage import fileformat
from ...version import VERSION
from ..code import repeat
from ..code.deployment import winner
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


def report(result: Run | Comparison) -> str:
    runs = (
        [(result.name, result._record)]
        if isinstance(result, Run)
        else list(
            zip((side.label for side in result._compared.sides), (run._record for run in result.runs), strict=True)
        )
    )
    records = [record for _, record in runs]
    setups = [
        {
            "label": label,
            "command": repeat.command(record),
            "facts": [
                ("file saved" if "imported" in record else "measured", record["created"]),
                *_flat(record["environment"]),
            ],
        }
        for label, record in runs
    ]
    return render(
        "report.html",
        page=page(result, None),
        content=explorer.content(result),
        python=repeat.repeating(result._entries if isinstance(result, Comparison) else records),
        deployment=winner(result)[1] if isinstance(result, Comparison) and result._tuning else "",
        imported=any("imported" in record for record in records),
        measured=any("imported" not in record for record in records),
        setups=setups,
        is_comparison=isinstance(result, Comparison),
        runs=fileformat.packed(as_contents(result)),
        plotly=Markup(get_plotlyjs()),
        version=VERSION,
    )
