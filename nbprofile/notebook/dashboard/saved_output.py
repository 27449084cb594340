"""Keeps a dashboard's last result in the notebook's file, since widgets end with their kernel."""

import re
import secrets
from typing import Any

import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from ...api import functions
from ...api.comparison import Comparison, data_of
from ...api.run import Run
from ...user.console import in_notebook
from ...views.code import repeat
from ...views.templating import render
from .scripted import Scripted, script

# In the cell's metadata, which outlasts running the cell again, and which JupyterLab sends along with its code.
_KEY = "nbprofile"


def last_result_of_cell() -> Run | Comparison | None:
    """The result that a dashboard last showed under the cell that is running, if any."""
    shell: Any = get_ipython()
    match shell.get_parent().get("metadata", {}).get(_KEY) if in_notebook() else None:
        # A notebook may come from anyone, and must not name files to open.
        case {"last_result": [_, *_] as ids} if all(re.fullmatch("[0-9a-f]{8}", str(each)) for each in ids):
            return functions.open_result(*ids)
    return None


class SavedOutput(Scripted):
    """An ordinary output with the last result. It shows in place of the dashboard once that has no kernel.

    The output has the CSS class `mark`, and the dashboard must have `{mark}-live`.
    """

    # Every dashboard has one of these, so it also brings what the whole dashboard needs.
    _esm = Scripted._esm + script("controls.js")
    own_id = traitlets.Unicode().tag(sync=True)
    mark = traitlets.Unicode().tag(sync=True)

    def __init__(self) -> None:
        own_id = secrets.token_hex(16)
        traits = {"own_id": own_id, "mark": f"nbp-kept-{own_id}", "_dom_classes": ["nbp-hidden"]}
        # A page sends a message when it is opened, since it may have missed a result.
        super().__init__(lambda *_: self._tell_pages(), model_id=own_id, **traits)
        self._handles: list[Any] = []
        self._ids: list[str] = []
        self._output = {"text/plain": "", "text/html": render("kept.html", mark=self.mark, page=None)}

    def display(self) -> None:
        self._handles += filter(None, [display(self._output, raw=True, display_id=True)])
        self._tell_pages()

    def keep(self, result: Run | Comparison) -> None:
        from ...views.page.notebook import kept_bundle

        self._output = kept_bundle(data_of(result), self.mark)
        self._ids = repeat.references(data_of(result))
        for handle in self._handles:
            handle.update(self._output, raw=True)
        self._tell_pages()

    def _tell_pages(self) -> None:
        if self._ids:
            self.send({"output": self._output, "key": _KEY, "ids": self._ids})
