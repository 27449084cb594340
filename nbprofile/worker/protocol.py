"""How the worker tells the user what went wrong, or what to keep in mind."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from .shared.measurements import Note


class Failure(Exception):
    """Ends one variant. Its text is for the user, and names cause and remedy."""

    # What a script printed. It is private, so it is no part of the text.
    output = ""


def note(kind: str, message: str) -> Note:
    return {"kind": kind, "message": message}


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `name`."""
    names = sorted(set(known))
    close = difflib.get_close_matches(name, names, 3)
    if close:
        return f"Did you mean {' or '.join(close)}?"
    return f"There are: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."
