"""Where the user is, and questions to them. Answers are never kept."""

import getpass
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from .errors import printable

# What takes a progress bar off the terminal before a question.
ON_HOLD: list[Callable[[], None]] = []


class Attendant(Protocol):
    """Takes the place of the terminal or the cell, for work that a widget does on a thread."""

    def ask(self, question: str, secret: bool) -> str | None: ...

    def progress(self, text: str, fraction: float) -> None:
        """It may raise KeyboardInterrupt, to cancel the work."""


ATTENDANT: ContextVar[Attendant | None] = ContextVar("attendant", default=None)


def _kernel() -> Any:
    return getattr(sys.modules["IPython"].get_ipython(), "kernel", None) if "IPython" in sys.modules else None


def in_notebook() -> bool:
    return _kernel() is not None


def can_ask() -> bool:
    if ATTENDANT.get():
        return True
    return bool(getattr(_kernel(), "_allow_stdin", True) if in_notebook() else sys.stdin and sys.stdin.isatty())


def ask(question: str, secret: bool) -> str | None:
    """None where nobody can answer."""
    if attendant := ATTENDANT.get():
        return attendant.ask(printable(question), secret)
    if not can_ask():
        return None
    for clear in ON_HOLD:
        clear()
    try:
        if secret:
            return getpass.getpass(printable(question))
        if in_notebook():
            return input(printable(question))
        # `input` would write the question to standard output, which may be JSON.
        print(printable(question), end="", file=sys.stderr, flush=True)
        return input()
    except EOFError:
        return None
