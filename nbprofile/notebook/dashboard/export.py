"""The line that exports something to a file."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets

from ...user.errors import Error
from . import parts
from .activity import Activity

FORMATS = {
    ".html": "HTML report",
    ".ipynb": "Notebook",
    ".csv": "CSV table",
    ".trace.json": "Perfetto trace",
    ".nbprofile": "The runs",
}


def exporter(export: Callable[[str], Path], stem: str, suffixes: Sequence[str] = tuple(FORMATS)) -> Any:
    def rename() -> None:
        old = next((suffix for suffix in suffixes if path.value.endswith(suffix)), "")
        path.value = path.value.removesuffix(old) + kind.value

    def write(target: str) -> str:
        if os.path.lexists(os.path.expanduser(target)):
            raise Error(f"{target} exists already. Choose another name.")
        return f"Wrote {os.path.relpath(export(target))}."

    kind = parts.watched(ipywidgets.Dropdown(options=[(FORMATS[suffix], suffix) for suffix in suffixes]), rename)
    path = parts.entry("a file's name", stem + kind.value).add_class("nbp-path")
    button = parts.button("Export", lambda: activity.start(lambda: write(path.value.strip())))
    activity = Activity(button)
    return parts.column(parts.form(parts.row(kind, path, button), button), activity)
