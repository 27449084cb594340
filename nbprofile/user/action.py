"""One thing that the user asked for, such as a command, a call or a click. Polling belongs to none.

A login that failed is tried only once in each, since repeated failures can lock an account.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..hosts.faults import Fault

_NOT_REPEATED = "Asking for a job's state does not try again; asking for its result, or checking the machine, does."

_LATEST: dict[Hashable, Fault] = {}
FAILED_LOGINS: ContextVar[dict[Hashable, Fault]] = ContextVar("failed logins")


@contextmanager
def user_action() -> Iterator[None]:
    """Within it, a login that failed before is tried once more. An action inside another is part of that one."""
    token = FAILED_LOGINS.set(FAILED_LOGINS.get({}))
    try:
        yield
    finally:
        FAILED_LOGINS.reset(token)


def raise_if_failed(login: Hashable) -> None:
    """Repeat the fault that this login met in this action or, outside any action, the last time."""
    if fault := FAILED_LOGINS.get(_LATEST).get(login):
        raise fault.with_traceback(None)


def note_failure(login: Hashable, fault: Fault) -> None:
    FAILED_LOGINS.get({})[login] = fault
    _LATEST[login] = type(fault)(fault.step, fault.cause, f"{fault.remedy} {_NOT_REPEATED}")


def note_success(login: Hashable) -> None:
    _LATEST.pop(login, None)
