"""The widgets that have JavaScript of their own, in scripted.js.

What is large or secret travels in messages, which are no part of a widget's state, and so of no saved notebook.
"""

import json
import secrets
from collections.abc import Callable
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from ...record import files
from ...record.errors import Error
from ...views.templating import asset

Json = dict[str, Any]

_SCRIPT = (package_files(__package__) / "scripted.js").read_text(encoding="utf-8")


class _Scripted(anywidget.AnyWidget):
    _esm = "\n".join([asset("table.js"), asset("explorer.js"), _SCRIPT])
    kind = traitlets.Unicode().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        super().__init__(kind=type(self).__name__, **traits)
        self.on_msg(lambda _, message, buffers: self._received(message, buffers))

    def _received(self, message: Json, buffers: list[Any]) -> None:
        raise NotImplementedError


class Explorer(_Scripted):
    """A result's charts and layers. Each view of it asks for the content, and a page's first also for Plotly."""

    def __init__(self, content: Json) -> None:
        self._content = json.dumps(content).encode()
        super().__init__()

    def _received(self, message: Json, buffers: list[Any]) -> None:
        from plotly.offline import get_plotlyjs

        self.send({}, [self._content, *([get_plotlyjs().encode()] if message["needs_plotly"] else [])])


class TickTable(_Scripted):
    """`ticked` holds the positions of the ticked rows, in the order of ticking."""

    ticked: Any = traitlets.List().tag(sync=True)

    def __init__(self, table: Json) -> None:
        self._content = json.dumps(table).encode()
        super().__init__()

    def _received(self, message: Json, buffers: list[Any]) -> None:
        self.send({}, [self._content])


class Question(_Scripted):
    question = traitlets.Unicode().tag(sync=True)
    secret = traitlets.Bool().tag(sync=True)

    def __init__(self, question: str, secret: bool, answered: Callable[[str], None]) -> None:
        self._answered = answered
        super().__init__(question=question, secret=secret)

    def _received(self, message: Json, buffers: list[Any]) -> None:
        self._answered(str(message["answer"]))


class Upload(_Scripted):
    """It takes files in pieces. ipywidgets' own sends each whole, and Jupyter drops a message of over 10 MB."""

    def __init__(self, arrived: Callable[[list[Path]], None]) -> None:
        self._arrived = arrived
        self._paths: list[Path] = []
        super().__init__()

    def _received(self, message: Json, buffers: list[Any]) -> None:
        try:
            if message["first"]:
                self._folder, self._paths = files.folder("uploads") / secrets.token_hex(4), []
            path = self._folder / Path(message["name"]).name
            with files.writing(path):
                self._folder.mkdir(exist_ok=True)
                with path.open("ab") as file:
                    file.write(buffers[0] if buffers else b"")
            self._paths += [] if path in self._paths else [path]
        except Error as error:
            self.send({"error": str(error)})
            return
        self.send({})
        if message["last"]:
            self._arrived(self._paths)
