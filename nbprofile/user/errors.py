"""The error that users see."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with its control characters escaped, since names from files must not steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class Error(Exception):
    """The base of every error that nbprofile raises. Its text names the cause and the remedy.

    Where a measurement succeeded and only saving it failed, `result` holds it.
    """

    __module__ = "nbprofile"
    result: Any = None

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through our code.
        return [printable(f"nbprofile.Error: {self}")]


def did_you_mean(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence with a leading space that offers the nearest known names, or nothing."""
    close = difflib.get_close_matches(name, sorted(set(known)), 3)
    return f" Did you mean {' or '.join(prefix + word for word in close)}?" if close else ""
