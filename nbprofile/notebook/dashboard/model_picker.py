"""Picks a model or a script, and shows the model's inputs."""

import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

from ...models import catalogue, checks
from ...record.errors import Error
from ...record.options import OPTIONS
from ...record.request import DEFAULT_MODEL, is_script
from ...views.code import Name
from . import parts
from .activity import look_up
from .files_menu import FilesMenu
from .scripted import Upload

_MISSING = {
    "File": "Choose a model's file first.",
    "Upload": "Upload a model first.",
    "Variable": "No variable of this notebook holds a model. Make one in a cell, and choose Variable again.",
    "Script": "Choose a script first.",
}


def _variables() -> dict[str, Any]:
    shell = get_ipython()
    named = list(shell.user_ns.items()) if shell else []
    return {name: value for name, value in named if not name.startswith("_") and catalogue.is_model_object(value)}


def _inputs_of(model: Any) -> Any:
    from ...dispatch.inspection import list_inputs

    return list_inputs(model, catalogue.runtimes_for(model)[0])


class ModelPicker(ipywidgets.VBox):
    def __init__(self, changed: Callable[[], object]) -> None:
        self._changed = changed
        self._uploaded: str | None = None
        # Each input's field, and what the model itself says there.
        self._shapes: dict[str, tuple[Any, str]] = {}
        # What was typed for each model, and which one's inputs are listed.
        self._typed: dict[str, dict[str, str]] = {}
        self._listed_for: str | None = None
        self._menus: dict[str, Any] = {}
        self._choice = object()
        self.reading: list[threading.Thread] = []
        self._source = parts.watched(ipywidgets.ToggleButtons(options=["Demo", *_MISSING]), self._switch)
        self._place, self._inputs = parts.column(), parts.column()
        self._arguments = parts.watched(ipywidgets.Text(placeholder="--epochs 1"), changed)
        self._fields = parts.field("Inputs", self._inputs), parts.field("Arguments", self._arguments)
        super().__init__([parts.field("Model", self._source, self._place), *self._fields], _dom_classes=["nbp-pane"])

    def _menu(self, source: str) -> Any:
        if source == "File":
            return FilesMenu(checks.SUFFIXES, "A path, or hf:owner/repo/file", self._chosen)
        if source == "Script":
            return FilesMenu((".py", ".sh"), "The path of a .py or .sh file", self._chosen)
        if source == "Upload":
            return Upload(self._take_upload)
        demos = {name: f"demo:{name}" for name in catalogue.DEMO_NAMES}
        menu = ipywidgets.Dropdown(options=demos, value=DEFAULT_MODEL) if source == "Demo" else ipywidgets.Dropdown()
        return parts.watched(menu, self._chosen)

    def _take_upload(self, paths: list[Path]) -> None:
        self._uploaded = str(next((path for path in paths if path.suffix.lower() in checks.SUFFIXES), paths[0]))
        self._chosen()

    def _switch(self) -> None:
        source = self._source.value
        if source not in self._menus:
            self._menus[source] = self._menu(source)
        menu = self._menus[source]
        if source == "Variable":
            before, menu.options = menu.value, list(_variables())
            menu.value = before if before in menu.options else next(iter(menu.options), None)
        self._place.children = [menu]
        self._chosen()

    def start(self) -> None:
        if not self._menus:
            self._switch()

    @property
    def is_script(self) -> bool:
        return bool(self._source.value == "Script")

    def model(self) -> tuple[Any, Any]:
        """The model, and what stands for it in code."""
        source = self._source.value
        value = self._uploaded if source == "Upload" else self._menus[source].value
        model = _variables().get(str(value)) if source == "Variable" else value
        if model is None:
            raise Error(_MISSING[source])
        if isinstance(model, str) and is_script(model) != self.is_script:
            raise Error(
                "That is a script. Choose it under Script." if is_script(model) else "A script ends in .py or .sh."
            )
        return model, Name(value) if source == "Variable" else value

    def options(self) -> dict[str, Any]:
        if self.is_script:
            return {"args": self._arguments.value} if self._arguments.value.strip() else {}
        shapes = {}
        for name, (typed, own) in self._shapes.items():
            if typed.value.strip() not in ("", own):
                sizes = typed.value.strip().strip("()[]").replace("×", ",")
                try:
                    shapes[name] = OPTIONS["shapes"].check(re.sub(r"^(\?|batch\w*|-1)", "1", sizes))
                except ValueError:
                    raise Error(f"Give the shape of {name} as whole numbers with commas between them.") from None
        return {"shapes": shapes} if shapes else {}

    def _chosen(self) -> None:
        choice = self._choice = object()
        for field, shown in zip(self._fields, (not self.is_script, self.is_script), strict=True):
            parts.set_shown(field, shown)

        def say(words: str, kind: str = "nbp-error") -> None:
            if choice is self._choice:
                parts.replace(self._inputs, [parts.text(words, kind)])

        def listed(inputs: list[Any]) -> None:
            if choice is self._choice:
                self._list(inputs, key)

        if self._listed_for is not None:
            self._typed[self._listed_for] = {name: typed.value for name, (typed, _) in self._shapes.items()}
        self._shapes, self._listed_for = {}, None
        try:
            model, key = self.model()
        except Error:
            say("–", "nbp-quiet")
        else:
            say("Reading the model…", "nbp-quiet")
            if not self.is_script:
                thread = look_up(lambda: _inputs_of(model), listed, say)
                self.reading = [*filter(threading.Thread.is_alive, self.reading), thread]
        self._changed()

    def _list(self, inputs: list[Any], key: str) -> None:
        lines, shapes = [], {}
        for port in inputs:
            own = "such as 1, 3, 224, 224" if port.dims is None else ", ".join(str(dim or "?") for dim in port.dims)
            fixed = port.dims is not None and all(isinstance(dim, int) for dim in port.dims)
            value = self._typed.get(key, {}).get(port.name, own if fixed else "")
            typed = parts.watched(ipywidgets.Text(value, placeholder=own), self._changed)
            shapes[port.name] = (typed, own if fixed else "")
            remark = port.dtype if fixed else f"{port.dtype}, dynamic: type the sizes that you use"
            lines.append(parts.row(parts.text(port.name, "nbp-name"), typed, parts.text(remark, "nbp-quiet")))
        self._shapes, self._listed_for = shapes, key
        parts.replace(self._inputs, lines)
        self._changed()
