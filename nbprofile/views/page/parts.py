"""What a page consists of. The terminal, the notebook and the report render the same Page."""

from typing import NamedTuple

from ...analysis.phrases import count
from ...record.schema import Environment
from ...worker.shared.json_types import JsonView


class Figure(NamedTuple):
    label: str
    value: str
    detail: str = ""


class Table(NamedTuple):
    title: str
    columns: list[str]
    # How many of the columns, from the left, hold text. The others hold numbers.
    text_columns: int
    rows: list[list[str]]
    footnote: str = ""
    # The report and the dashboard put one that can be sorted in its place.
    of_layers: bool = False


class Page(NamedTuple):
    title: str
    subtitle: str
    lead: list[str]
    figures: list[Figure]
    tables: list[Table]
    advice: list[str]


def setup(summary: JsonView, environment: Environment) -> str:
    """Where and how a run was measured, for a subtitle."""
    parts = [
        summary["machine"] not in (None, "local") and f"on {summary['machine']}",
        f"{summary['runtime'] or ''} {environment.get('runtime_version') or ''}".strip(),
        environment.get("device_name") or environment.get("cpu"),
        summary["precision"],
        summary["batch"] and f"batch {summary['batch']}",
        summary["threads"] and count(summary["threads"], "thread"),
        (summary["streams"] or 1) > 1 and count(summary["streams"], "stream"),
    ]
    return " · ".join(str(part) for part in parts if part)
