"""A login that failed is tried only once in each action of the user, since repeated failures can lock an account."""

from collections.abc import Hashable

from ...user.action import FAILED_LOGINS
from ..faults import Fault

_NOT_REPEATED = "Asking for a job's state does not try again; asking for its result, or checking the machine, does."
_LATEST: dict[Hashable, Fault] = {}


def raise_if_failed(login: Hashable) -> None:
    """Repeat the fault that this login met in this action or, outside any action, the last time."""
    if fault := FAILED_LOGINS.get(_LATEST).get(login):
        raise fault.with_traceback(None)


def note_failure(login: Hashable, fault: Fault) -> None:
    FAILED_LOGINS.get({})[login] = fault
    _LATEST[login] = type(fault)(fault.step, fault.cause, f"{fault.remedy} {_NOT_REPEATED}")


def note_success(login: Hashable) -> None:
    _LATEST.pop(login, None)
