"""The Results tab."""

import ipywidgets

from ...record.comparison import Comparison
from ...record.run import Run
from ...views import code
from ...views.templating import render
from . import parts
from .scripted import Explorer
from .sharing import exporter


class Tab(parts.Pane):
    def __init__(self, show: parts.Show) -> None:
        super().__init__(parts.text("Nothing yet. Run a model under Profile, or open one under History.", "nbp-quiet"))

    def show(self, result: Run | Comparison) -> None:
        from ...views import explorer
        from ...views.content import page

        content, runs = page(result, 12), [result] if isinstance(result, Run) else result.runs
        children = [
            ipywidgets.HTML(render("headline.html", page=content)),
            exporter(result.export, f"nbprofile-{runs[0].id}"),
            Explorer(explorer.content(result)),
            ipywidgets.HTML(render("advice.html", page=content)),
            ipywidgets.HTML(parts.code_block(code.opening(runs))),
        ]
        parts.replace(self, children)
