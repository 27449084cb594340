"""The error that users see."""

import difflib
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base of every error that nbprofile raises. Its text names the cause and the remedy.

    Where a measurement succeeded and only saving it failed, `result` holds it.
    """

    __module__ = "nbprofile"
    result: Any = None

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through our code.
        return [f"nbprofile.Error: {self}"]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with a leading space that offers the nearest known names, or nothing."""
    close = difflib.get_close_matches(name, sorted(set(known)), 3)
    return f" Did you mean {' or '.join(close)}?" if close else ""
