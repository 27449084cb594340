"""The dashboard. It holds no logic: each tab calls what the Python functions call, on a thread."""

from importlib import import_module
from importlib.resources import files
from typing import Any

import ipywidgets
from IPython.display import display

from ...api.comparison import Comparison, as_shown
from ...api.run import Run
from . import parts
from .activity import error_text
from .saved_output import SavedOutput, last_result_of_cell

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
        self._tabs = ipywidgets.Tab([ipywidgets.Box() for _ in _TABS], titles=_TABS)
        self._tabs.observe(lambda change: self._tab(_TABS[change["new"]]).refresh(), "selected_index")
        self._saved_output = SavedOutput()
        super().__init__(
            [ipywidgets.HTML(f"<style>{_style()}</style>", _dom_classes=["nbp-style"]), self._tabs, self._saved_output],
            _dom_classes=["nbprofile", "nbp-dashboard", "mathjax_ignore", f"{self._saved_output.mark}-live"],
        )
        self._tab("Profile").refresh()

    def _tab(self, title: str) -> Any:
        if title not in self._built:
            self._built[title] = import_module(f".{title.lower()}", __name__).Tab(self._show)
            self._tabs.children[_TABS.index(title)].children = [self._built[title]]
        return self._built[title]

    def _show(self, result: Run | Comparison, model: Any = None, switch: bool = True) -> None:
        result, results = as_shown(result), self._tab("Results")
        drawn = results.draw(result, model)
        # Whoever sees a result may save the notebook, or read `result`, at once.
        self._saved_output.keep(result)
        self.result = result
        parts.replace(results, drawn)
        if switch:
            self._tabs.selected_index = _TABS.index("Results")

    def _restore_last_result(self) -> None:
        try:
            if last := last_result_of_cell():
                self._show(last)
        except Exception as error:
            words = f"This cell's last result cannot be brought back. {error_text(error)}"
            parts.replace(self._tab("Results"), [parts.text(words, "nbp-notice")])
            self._tabs.selected_index = _TABS.index("Results")

    def _ipython_display_(self) -> None:
        display({**self._repr_mimebundle_(), "text/plain": repr(self)}, raw=True)
        if self.result is None:
            self._restore_last_result()
        self._saved_output.display()

    def __repr__(self) -> str:
        return "<nbprofile dashboard: it shows in JupyterLab and Jupyter Notebook, while its kernel runs>"


def dashboard() -> Dashboard:
    """A widget to pick, run, compare and export with. Its `result` is the Run or Comparison that it shows."""
    return Dashboard()
