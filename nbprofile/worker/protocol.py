"""What the worker's parts exchange."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable

from .shared.json_types import Json

# Appends an event: its kind, and its fields.
Emit = Callable[..., None]


class Failure(Exception):
    """Ends one variant. Its text is for the user, and names cause and remedy."""


def note(kind: str, message: str) -> Json:
    """Something that the user should know about a run. It is shown among the advice."""
    return {"kind": kind, "message": message}


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `name`."""
    names = sorted(set(known))
    close = difflib.get_close_matches(name, names, 3)
    if close:
        return f"Did you mean {' or '.join(close)}?"
    return f"There are: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."
