"""The History tab."""

import math
from datetime import datetime
from typing import Any

from ... import api
from ...analysis.phrases import count
from ...record import store
from . import parts
from .activity import Activity, look_up
from .scripted import TickTable

_COLUMNS = {
    "name": ("Run", "text"),
    "created": ("When", "text"),
    "runtime": ("Runtime", "choice"),
    "device": ("Device", "choice"),
    "machine": ("Machine", "choice"),
    "precision": ("Precision", "choice"),
    "batch": ("Batch", "count"),
    "streams": ("Streams", "count"),
    "latency_ms": ("Latency, ms", "number"),
}


def local_time(moment: str) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def _cell(row: dict[str, Any], key: str) -> Any:
    value = row.get(key)
    return (
        local_time(row[key]) if key == "created" else None if isinstance(value, float) and math.isnan(value) else value
    )


class Tab(parts.Pane):
    def __init__(self, show: parts.Show) -> None:
        self._show, self._place = show, parts.column(parts.text("Reading the runs…", "nbp-quiet"))
        self._ids: list[str] | None = None
        self._ticked: list[str] = []
        self._open = parts.button("Compare", self._compare, "primary")
        self._delete, self._question = parts.confirming(
            "Delete", lambda: f"Delete {count(len(self._ticked), 'run')} for good?", self._remove
        )
        self._activity = Activity()
        hint = parts.text("The run that you tick first is the baseline.", "nbp-quiet")
        self._actions = parts.hidden(parts.row(self._open, self._delete, hint))
        super().__init__(self._place, self._actions, self._question, self._activity)

    def refresh(self) -> None:
        look_up(store.rows, self._draw, lambda words: self._activity.say(words, "nbp-error"))

    def _draw(self, rows: list[dict[str, Any]]) -> None:
        ids = [row["id"] for row in rows]
        if ids == self._ids:
            return
        self._ids = ids
        self._tick([])
        parts.set_shown(self._actions, rows)
        if not rows:
            parts.replace(self._place, [parts.text("No run is stored yet.", "nbp-quiet")])
            return
        columns = [{"title": title, "kind": kind} for title, kind in _COLUMNS.values()]
        table = TickTable(
            {"columns": columns, "rows": [[_cell(row, key) for key in _COLUMNS] for row in rows], "sort": 1}
        )
        table.observe(lambda change: self._tick([ids[position] for position in change["new"]]), "ticked")
        parts.replace(self._place, [table])

    def _tick(self, ids: list[str]) -> None:
        self._ticked = ids
        # The question was about other runs.
        parts.set_shown(self._question, False)
        self._open.description = "Open" if len(ids) == 1 else "Compare"
        self._open.disabled = self._delete.disabled = not ids

    def _compare(self) -> None:
        ids = self._ticked
        self._activity.start(lambda: self._show(api.compare(*ids) if len(ids) > 1 else api.load(ids[0])))

    def _remove(self) -> None:
        ids = self._ticked

        def work() -> str:
            store.delete(*ids)
            self._draw(store.rows())
            return f"Deleted {count(len(ids), 'run')}."

        self._activity.start(work)
