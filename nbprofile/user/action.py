"""An action is one thing that the user asked for, such as a command, a call or a click. Polling belongs to none."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .errors import Error

# A login that failed is tried only once in each action, since repeated failures can lock an account.
FAILED_LOGINS: ContextVar[dict[Hashable, Error]] = ContextVar("failed logins")


@contextmanager
def user_action() -> Iterator[None]:
    """Within it, a login that failed before is tried once more. An action inside another is part of that one."""
    token = FAILED_LOGINS.set(FAILED_LOGINS.get({}))
    try:
        yield
    finally:
        FAILED_LOGINS.reset(token)
