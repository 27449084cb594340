"""Blocking calls that a cancel can get through. Only the main thread receives an interrupt by itself."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ..user import console

_Result = TypeVar("_Result")


def in_background(call: Callable[[], _Result]) -> Future[_Result]:
    """Run a call on a daemon thread. Python would wait at its exit for the threads of an executor."""
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="nbprofile network", daemon=True).start()
    return outcome


def interruptibly(call: Callable[[], _Result], timeout_s: float = math.inf) -> _Result:
    """After a KeyboardInterrupt or a TimeoutError the call goes on, until the caller closes what it waits for."""
    outcome, deadline = in_background(call), time.monotonic() + timeout_s
    while not wait([outcome], console.CANCEL_POLL_S).done:
        console.check_cancelled()
        if time.monotonic() > deadline:
            raise TimeoutError
    return outcome.result()
