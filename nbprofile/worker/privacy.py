"""Runtimes quote their settings. This takes private values out of the events, before they are written.

The process that collects the events may not know those values, so it could not do that itself.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from .shared.messages import Emit, Event, Variant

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


def concealing(emit: Emit, variants: Sequence[Variant]) -> Emit:
    """An `emit` that first applies the `replacements` of the variant that an event is about."""

    def conceal_and_emit(event: Event) -> None:
        index = event.get("variant")
        replacements = variants[index].get("replacements") if isinstance(index, int) else None
        emit(_concealed(event, replacements) if replacements else event)

    return conceal_and_emit
