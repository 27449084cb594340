"""The Results tab."""

import os

import ipywidgets

from ...record.comparison import Comparison
from ...record.errors import Error
from ...record.run import Run
from ...views import code
from ...views.templating import render
from . import parts
from .activity import Activity
from .scripted import Explorer

_FORMATS = {"HTML report": ".html", "Notebook": ".ipynb", "Layers as CSV": ".csv", "Runs": ".nbprofile"}


class Tab(parts.Pane):
    def __init__(self, show: parts.Show) -> None:
        super().__init__(parts.text("Nothing yet. Run a model under Profile, or open one under History.", "nbp-quiet"))

    def show(self, result: Run | Comparison) -> None:
        from ...views import explorer
        from ...views.content import page

        content, runs = page(result, 12), [result] if isinstance(result, Run) else result.runs
        children = [
            ipywidgets.HTML(render("headline.html", page=content)),
            self._exporter(result, f"nbprofile-{runs[0].id}"),
            Explorer(explorer.content(result)),
            ipywidgets.HTML(render("advice.html", page=content)),
            ipywidgets.HTML(parts.code_block(code.opening(runs))),
        ]
        parts.replace(self, children)

    @staticmethod
    def _exporter(result: Run | Comparison, stem: str) -> ipywidgets.Box:
        def rename() -> None:
            old = next((suffix for suffix in _FORMATS.values() if path.value.endswith(suffix)), "")
            path.value = path.value.removesuffix(old) + kind.value

        def write(target: str) -> str:
            if os.path.lexists(os.path.expanduser(target)):
                raise Error(f"{target} exists already. Choose another name.")
            return f"Wrote {os.path.relpath(result.export(target))}."

        kind = parts.watched(ipywidgets.Dropdown(options=_FORMATS), rename)
        path = ipywidgets.Text(stem + kind.value).add_class("nbp-path")
        export = parts.button("Export", lambda: activity.start(lambda: write(path.value.strip())))
        activity = Activity(export)
        return parts.column(parts.row(kind, path, export), activity)
