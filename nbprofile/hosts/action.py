"""One thing that the user asked for, such as a command, a call or a click. Polling belongs to none."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .errors import Error

# The failures that trying again would only make worse, such as a refused login: the latest, and those of this action.
_LATEST: dict[Hashable, Error] = {}
_IN_ACTION: ContextVar[dict[Hashable, Error]] = ContextVar("refusals")


@contextmanager
def user_action() -> Iterator[None]:
    """Within it, what was refused before is tried once more. An action inside another is part of that one."""
    token = _IN_ACTION.set(_IN_ACTION.get({}))
    try:
        yield
    finally:
        _IN_ACTION.reset(token)


def raise_if_refused(attempt: Hashable) -> None:
    """Repeat the error that this attempt met in this action or, outside any action, the last time."""
    if refusal := _IN_ACTION.get(_LATEST).get(attempt):
        raise refusal.with_traceback(None)


def note_refusal(attempt: Hashable, refusal: Error) -> None:
    _LATEST[attempt] = _IN_ACTION.get(_LATEST)[attempt] = refusal


def note_success(attempt: Hashable) -> None:
    _LATEST.pop(attempt, None)
