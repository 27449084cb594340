"""Measures what the counters cannot, as the difference between two small models."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from ..session import elapsed_ms

_LEAST_PAIRS = 5
_CHAIN = 64


def extra_ms(call: Callable[[], object], baseline: Callable[[], object], seconds: float) -> float:
    """How much longer `call` takes than `baseline`. They take turns, so that noise hits both."""

    def time_ms(timed: Callable[[], object]) -> float:
        started = time.perf_counter()
        timed()
        return elapsed_ms(started)

    call()
    baseline()
    differences: list[float] = []
    end = time.perf_counter() + seconds
    while len(differences) < _LEAST_PAIRS or time.perf_counter() < end:
        differences.append(time_ms(call) - time_ms(baseline))
    return max(0.0, statistics.median(differences))


@cache
def least_kernel_ms(threads: int) -> float:
    """What the CPU plugin takes for a kernel that gives one element to each thread. Waking them is most of it."""
    core, calls = ov.Core(), []
    for length in (1 + _CHAIN, 1):
        last = first = ops.parameter([threads], np.float32)
        # The plugin fuses neither of these.
        for number in range(length):
            last = (ops.sin, ops.cos)[number % 2](last)
        compiled = core.compile_model(ov.Model([last], [first]), "CPU", {"INFERENCE_NUM_THREADS": threads})
        request = compiled.create_infer_request()
        request.get_input_tensor().data[...] = 0.5
        calls.append(partial(request.infer, share_outputs=True))
    return extra_ms(calls[0], calls[1], seconds=0.02) / _CHAIN
