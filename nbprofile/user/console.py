"""Asks and warns the user, wherever they are, and notices when they cancel. Answers are never kept."""

import getpass
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .errors import printable

# The longest that work waits for anything before it looks for a cancel.
CANCEL_POLL_S = 0.05
# Functions that take a progress bar off the terminal before a question.
BEFORE_QUESTION: list[Callable[[], None]] = []


class Frontend:
    """Takes the place of the terminal or the cell, for work on a thread. This one shows nothing and answers nothing."""

    # Whether `ask` reaches somebody.
    can_ask = False

    def __init__(self) -> None:
        self._cancel_wanted = threading.Event()

    def cancel(self) -> None:
        """Interrupt the work, as Ctrl-C interrupts the main thread. Any thread may call this.

        The work gets one KeyboardInterrupt, cleans up, and passes it on with a text that says what state things are in.
        Another cancel interrupts the clean-up. Work that returns, or raises anything else, ended by itself.
        """
        self._cancel_wanted.set()

    def check_cancelled(self) -> None:
        if self._cancel_wanted.is_set():
            self._cancel_wanted.clear()
            raise KeyboardInterrupt

    def ask(self, question: str, secret: bool) -> str | None:
        """The answer, or None if there is none. While it waits, it must call `check_cancelled`."""
        return None

    def progress(self, text: str, fraction: float) -> None:
        pass

    def warn(self, message: str) -> None:
        pass


FRONTEND: ContextVar[Frontend | None] = ContextVar("frontend", default=None)


def check_cancelled() -> None:
    """Raise KeyboardInterrupt after a cancel. Call this while waiting, and before each step that cannot be undone."""
    if frontend := FRONTEND.get():
        frontend.check_cancelled()


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    check_cancelled()
    while (left_s := end - time.monotonic()) > 0:
        time.sleep(min(left_s, CANCEL_POLL_S))
        check_cancelled()


def say(message: object) -> None:
    """Print a line on standard error, so that it stays out of a command's result."""
    print(printable(f"nbprofile: {message}"), file=sys.stderr)


def warn(message: str) -> None:
    # Python would show a thread's warning in no cell, or in the wrong one.
    if frontend := FRONTEND.get():
        frontend.warn(printable(message))
    else:
        warnings.warn(printable(message), stacklevel=3)


def _kernel() -> Any:
    return getattr(sys.modules["IPython"].get_ipython(), "kernel", None) if "IPython" in sys.modules else None


def in_notebook() -> bool:
    return _kernel() is not None


def can_ask() -> bool:
    if frontend := FRONTEND.get():
        return frontend.can_ask
    return bool(getattr(_kernel(), "_allow_stdin", True) if in_notebook() else sys.stdin and sys.stdin.isatty())


def ask(question: str, secret: bool) -> str | None:
    """The answer, or None where nobody can answer."""
    if frontend := FRONTEND.get():
        return frontend.ask(printable(question), secret)
    if not can_ask():
        return None
    for clear in BEFORE_QUESTION:
        clear()
    try:
        if secret:
            return getpass.getpass(printable(question))
        if in_notebook():
            return input(printable(question))
        # `input` would write the question to standard output, which may be JSON.
        print(printable(question), end="", file=sys.stderr, flush=True)
        return input()
    except EOFError:
        return None
