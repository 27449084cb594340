"""What can go wrong on the way to a machine."""

from ..record.errors import Error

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


class Fault(Error):
    """A failed step, with its cause and remedy apart."""

    def __init__(self, step: str, cause: str, remedy: str) -> None:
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
