"""What can go wrong on the way to a machine."""

import re

from ..user.errors import Error

_COLOUR_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")

STEPS = (
    "reach",
    "host key",
    "log in",
    "Python",
    "disk",
    "scheduler",
    "runtime",
    "devices",
    "GPU driver and groups",
    "other users and load",
)
# The steps that any answer from the machine has passed.
CONNECTING = STEPS[:4]


def without_colours(text: str) -> str:
    """What another program printed, without its codes for a terminal."""
    return _COLOUR_CODE.sub("", text)


class Fault(Error):
    """A failed step, with its cause and remedy apart."""

    def __init__(self, step: str, cause: str, remedy: str) -> None:
        cause = without_colours(cause)
        super().__init__(f"{cause} {remedy}")
        self.step, self.cause, self.remedy = step, cause, remedy


class Unreachable(Fault):
    """The connection could not be made, or was lost. Trying again may help."""

    def __init__(
        self,
        cause: str,
        remedy: str = "Check your network or VPN, and that the machine is up.",
        timed_out: bool = False,
    ) -> None:
        super().__init__("reach", cause, remedy)
        self.timed_out = timed_out


class Unanswered(Fault):
    """Nobody answered a question of the login. That says nothing about the machine."""


def disk_full(machine: str, folder: str) -> Fault:
    return Fault("disk", f"The disk of {folder} on {machine} is full.", "Free some space, or pass another `--dir`.")


def is_connection_fault(error: Error) -> bool:
    """Whether the machine gave no answer at all, so that asking it anything else is of no use."""
    return isinstance(error, Fault) and error.step in CONNECTING
