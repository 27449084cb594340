"""Runtimes quote their settings. This takes private values out of the events, before they are written.

The process that collects the events may not know those values, so it could not do that itself.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from .protocol import Emit
from .shared.json_types import Json

# The fields that hold a runtime's own words.
_FREE_TEXT = ("message", "properties")


def _concealed(value: Any, replacements: Sequence[Sequence[str]], is_free_text: bool = False) -> Any:
    if isinstance(value, dict):
        return {key: _concealed(item, replacements, is_free_text or key in _FREE_TEXT) for key, item in value.items()}
    if isinstance(value, list):
        return [_concealed(item, replacements, is_free_text) for item in value]
    if isinstance(value, str) and is_free_text:
        for pattern, mark in replacements:
            value = re.sub(pattern, mark, value)
    return value


def concealing(emit: Emit, variants: Sequence[Json]) -> Emit:
    """A variant's `replacements` are pairs of a pattern and the mark to put in its place."""

    def conceal_and_emit(event: str, **fields: Any) -> None:
        replacements = variants[fields["variant"]].get("replacements") if "variant" in fields else None
        emit(event, **(_concealed(fields, replacements) if replacements else fields))

    return conceal_and_emit
