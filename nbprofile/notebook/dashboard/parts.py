"""The pieces that the tabs are made of. They escape the text that they are given."""

from collections.abc import Callable
from typing import Any, Protocol

import ipywidgets
from markupsafe import Markup

from ...record.comparison import Comparison
from ...record.run import Run
from ...views.templating import with_code


class Show(Protocol):
    def __call__(self, result: Run | Comparison, model: Any = None, switch: bool = True) -> None:
        """`model` is the one that was measured, for where it has no file."""


class Pane(ipywidgets.VBox):
    """A tab."""

    def __init__(self, *children: Any) -> None:
        super().__init__(children, _dom_classes=["nbp-pane"])

    def refresh(self) -> None:
        """Called whenever it is opened. It must not wait."""


def row(*children: Any, kind: str = "nbp-row") -> Any:
    return ipywidgets.Box(children, _dom_classes=[kind])


def column(*children: Any) -> Any:
    return row(*children, kind="nbp-column")


def markup(words: str, kind: str = "") -> str:
    return Markup('<div class="{}">{}</div>').format(kind, with_code(words)) if words else ""


def text(words: str = "", kind: str = "") -> Any:
    return ipywidgets.HTML(markup(words, kind))


def field(label: str, *children: Any) -> Any:
    """A line of a form."""
    return row(text(label, "nbp-label"), column(*children), kind="nbp-field")


def button(label: str, action: Callable[[], object], style: str = "", tooltip: str = "") -> Any:
    made = ipywidgets.Button(description=label, button_style=style, tooltip=tooltip)
    made.on_click(lambda _: action())
    return made


def tick(label: str, value: bool, changed: Callable[[], object]) -> Any:
    return watched(ipywidgets.Checkbox(value, description=label, indent=False), changed)


def watched(widget: Any, changed: Callable[[], object]) -> Any:
    widget.observe(lambda _: changed(), "value")
    return widget


def set_shown(widget: Any, shown: object) -> None:
    (widget.remove_class if shown else widget.add_class)("nbp-hidden")


def hidden(widget: Any) -> Any:
    return widget.add_class("nbp-hidden")


def replace(box: Any, children: list[Any]) -> None:
    """Widgets that are merely dropped stay in the kernel, and in a saved notebook."""
    old, box.children = list(box.children), children
    while old:
        widget = old.pop()
        old += getattr(widget, "children", ())
        for owned in (getattr(widget, "style", None), widget.layout, widget):
            if owned is not None:
                owned.close()


def code_block(code: str) -> str:
    # Over plain HTTP there is no clipboard, and the selection lets the user copy by hand.
    copy = "getSelection().selectAllChildren(nextSibling); navigator.clipboard?.writeText(nextSibling.textContent)"
    block = '<div class="nbp-code"><button class="nbp-control" onclick="{}">Copy</button><pre>{}</pre></div>'
    return Markup(block).format(copy, code)


def typed(label: str, example: str, changed: Callable[[], object]) -> Any:
    """A short field with a label of its own."""
    return watched(ipywidgets.Text(description=label, placeholder=example), changed)


def confirming(label: str, question: Callable[[], str], action: Callable[[], object]) -> tuple[Any, Any]:
    """A button for what cannot be undone, and the line in which it asks first."""

    def ask() -> None:
        asked.value = markup(question())
        set_shown(line, True)

    def answer(yes: bool) -> None:
        set_shown(line, False)
        if yes:
            action()

    asked = text()
    choices = button(f"Yes, {label.lower()}", lambda: answer(True), "danger"), button("Keep", lambda: answer(False))
    line = hidden(row(asked, *choices).add_class("nbp-question"))
    return button(label, ask), line
