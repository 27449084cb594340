"""Tasks for a worker that are no measurement, such as listing devices or converting a model."""

import json
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from ..hosts import registry
from ..hosts.faults import Fault, without_colours
from ..hosts.host import Host, host_of
from ..user import console
from ..user.errors import Error
from ..worker.shared.messages import ModelRequest, ModelTask, SurveyRequest, TaskEvent, Variant

_Answer = TypeVar("_Answer")


def ask(
    host: Host,
    request: SurveyRequest | ModelRequest,
    answer: type[_Answer],
    timeout_s: float,
    waiting: Callable[[], object],
) -> _Answer:
    """The worker's answer, which is its first event. `waiting` is called until it comes."""
    folder, deadline = host.job_folder(f"{request['task']}-{secrets.token_hex(4)}"), time.monotonic() + timeout_s
    try:
        request["attached"] = host.machine == registry.LOCAL and folder
        host.start(folder, request)
        while time.monotonic() < deadline:
            events, exit_reason, *_ = host.watch(folder, 0)
            line, is_whole, _ = events.partition(b"\n")
            if is_whole:
                return msgspec.convert(json.loads(line), answer)
            if exit_reason:
                raise Fault("devices", exit_reason, "")
            waiting()
            console.sleep(max(0.1, host.poll_s[0]))
    except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
        raise Fault("devices", f"The worker's answer cannot be read ({error}).", "Check the machine again.") from None
    finally:
        with suppress(Error):
            host.discard(folder)
    raise Fault(
        "devices",
        f"The devices were not listed within {timeout_s} s.",
        "Check the machine's drivers, or that a node is free.",
    )


def run_here(task: ModelTask, variant: Variant, waiting: Callable[[], object]) -> TaskEvent:
    """Have the variant's runtime do a task on this machine, in a process whose crash does no harm."""
    request = ModelRequest(task=task, variant=variant)
    found = ask(host_of(registry.LOCAL), request, TaskEvent, math.inf, waiting)
    if "failure" in found:
        raise Error(without_colours(found["failure"]))
    return found
