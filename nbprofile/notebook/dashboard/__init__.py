"""The dashboard. It holds no logic: each tab calls what the Python functions call, on a thread."""

from collections.abc import Callable
from importlib import import_module
from importlib.resources import files
from typing import Any

import ipywidgets
from IPython.display import display

from ...record.comparison import Comparison
from ...record.run import Run
from ...views.templating import render
from . import parts

# A tab is built when it is first opened. Each has a module with a class `Tab`.
_TABS = ("Profile", "Results", "History", "Machines", "Jobs", "Leaderboard")


def _style() -> str:
    sheets = ("views/templates/page.css", "views/templates/explorer.css", "notebook/dashboard/dashboard.css")
    return "".join((files("nbprofile") / name).read_text(encoding="utf-8") for name in sheets)


class Dashboard(ipywidgets.VBox):
    """`result` is the Run or Comparison that it shows."""

    def __init__(self) -> None:
        self.result: Run | Comparison | None = None
        self._built: dict[str, Any] = {}
        self._keepers: list[Callable[..., None]] = []
        self._tabs = ipywidgets.Tab([ipywidgets.Box() for _ in _TABS], titles=_TABS)
        self._tabs.observe(lambda change: self._tab(_TABS[change["new"]]).refresh(), "selected_index")
        # While the widget lives, it hides what stands in for it.
        self._mark = f"nbp-kept-{self._tabs.model_id}"
        style = ipywidgets.HTML(
            f"<style>{_style()}.{self._mark} {{ display: none; }}</style>", _dom_classes=["nbp-style"]
        )
        super().__init__([style, self._tabs], _dom_classes=["nbprofile", "nbp-dashboard", "mathjax_ignore"])
        self._tab("Profile").refresh()

    def _tab(self, title: str) -> Any:
        if title not in self._built:
            self._built[title] = import_module(f".{title.lower()}", __name__).Tab(self._show)
            self._tabs.children[_TABS.index(title)].children = [self._built[title]]
        return self._built[title]

    def _show(self, result: Run | Comparison, model: Any = None, switch: bool = True) -> None:
        results = self._tab("Results")
        drawn = results.draw(result, model)
        # Whoever sees a result may save the notebook, or read `result`, at once.
        for keep in self._keepers:
            keep(self._kept(result), raw=True)
        self.result = result
        parts.replace(results, drawn)
        if switch:
            self._tabs.selected_index = _TABS.index("Results")

    def _kept(self, result: Run | Comparison | None) -> dict[str, str]:
        if result is None:
            return {"text/plain": "", "text/html": render("kept.html", mark=self._mark, page=None)}
        from ...views.notebook import kept_bundle

        return kept_bundle(result, self._mark)

    def _ipython_display_(self) -> None:
        display({**self._repr_mimebundle_(), "text/plain": repr(self)}, raw=True)
        # Widgets are gone with their kernel. This output stays in the notebook's file.
        if handle := display(self._kept(self.result), raw=True, display_id=True):
            self._keepers.append(handle.update)

    def __repr__(self) -> str:
        return "<nbprofile dashboard: it shows in JupyterLab and Jupyter Notebook, while its kernel runs>"


def dashboard() -> Dashboard:
    """A widget to pick, run, compare and export with. Its `result` is the Run or Comparison that it shows."""
    return Dashboard()
