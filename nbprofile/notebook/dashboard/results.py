"""The Results tab."""

import time
from typing import Any

import ipywidgets

from ...api import functions
from ...api.comparison import Comparison
from ...api.run import Run
from ...user.console import FRONTEND
from ...views.code import repeat
from ...views.templating import render
from . import parts
from .activity import Activity
from .scripted import Explorer
from .sharing import exporter

_ROWS = 12


def _trial(model: Any, run: Run, advice: Any) -> Any:
    """A piece of advice, with a button that measures it in turns with the run as it was."""
    variants = [run._record["options"], advice.options]

    def work() -> str:
        from ...analysis.advice.remedies import outcome
        from ...dispatch.model_files import check_unchanged

        check_unchanged(run)
        return outcome(functions.sweep(model, variants=variants)._compared.rows, *variants)

    written = model if isinstance(model, str) else repeat.Name("model")
    call = repeat.python("sweep", {"model": written, "variants": variants})
    button = parts.button("Try it", lambda: activity.start(work), tooltip=call)
    activity = Activity(button, outcome="nbp-lead")
    return button, activity


def _advice(result: Run | Comparison, messages: list[str], model: Any) -> list[Any]:
    from ...analysis.advice.rules import advise

    runs = [result] if isinstance(result, Run) else result.runs
    triable = {
        each.message: (run._record.get("reference") or model, run, each)
        for run in reversed(runs)
        for each in advise(run._record, run._summary)
        if each.options and (run._record.get("reference") or model is not None)
    }
    lines = []
    for message in messages:
        # In a comparison it starts with its run's label.
        trial = next((_trial(*found) for own, found in triable.items() if message.endswith(own)), ())
        line = parts.row(parts.text(message).add_class("nbp-grows"), *trial[:1]).add_class("nbp-advice")
        lines.append(parts.column(line, *trial[1:]).add_class("nbp-card"))
    return [parts.column(parts.text("Advice", "nbp-heading"), *lines)] if lines else []


class Tab(parts.Pane):
    def __init__(self, show: parts.Show) -> None:
        super().__init__(parts.text("Nothing yet. Run a model under Profile, or open one under History.", "nbp-quiet"))

    def draw(self, result: Run | Comparison, model: Any) -> list[Any]:
        from ...views.code.deployment import winner
        from ...views.page import explorer
        from ...views.page.content import page

        # The work is done and its runs are stored, so Cancel no longer holds.
        if frontend := FRONTEND.get():
            frontend.progress("drawing", 1)
        content, charts = page(result, _ROWS), explorer.content(result)
        deployment = winner(result)[1] if isinstance(result, Comparison) and result._tuning else ""
        return [
            ipywidgets.HTML(render("headline.html", page=content)),
            exporter(result.export, time.strftime("nbprofile-%Y%m%d-%H%M%S")),
            Explorer(charts),
            *_advice(result, content.advice, model),
            ipywidgets.HTML(parts.code_block(deployment or repeat.reopening(result))),
        ]
