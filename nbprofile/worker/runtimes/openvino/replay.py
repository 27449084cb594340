"""Keeps copies of the inputs of some calls to an OpenVINO model, so that those calls can be made again."""

from __future__ import annotations

import random
import time
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import openvino as ov

_MOST_CALLS = 50
_LEAST_S, _MOST_S = 0.1, 3.0


class Call(NamedTuple):
    # Tensors and arrays, in the order of the model's inputs.
    inputs: list[Any]
    resets_state: bool


def _copy(value: Any) -> Any:
    if isinstance(value, ov.RemoteTensor):
        raise TypeError("The tensor is on a device.")
    if not isinstance(value, ov.Tensor):
        return np.array(np.asarray(value))
    copy = ov.Tensor(value.element_type, value.shape)
    value.copy_to(copy)
    return copy


def _inputs_of(request: ov.InferRequest, given: Any) -> list[Any]:
    """What a call is passed, and what the request holds for the other inputs."""
    ports = request.model_inputs
    if isinstance(given, Mapping):
        positions = {name: index for index, port in enumerate(ports) for name in port.get_names()}
        passed = {
            key if isinstance(key, int) else positions[key] if isinstance(key, str) else ports.index(key): value
            for key, value in given.items()
        }
    elif isinstance(given, (list, tuple)) and (len(ports) > 1 or all(hasattr(each, "shape") for each in given[:1])):
        passed = dict(enumerate(given))
    else:
        passed = {} if given is None else {0: given}
    return [_copy(passed[index] if index in passed else request.get_input_tensor(index)) for index in range(len(ports))]


def copy_inputs(request: ov.InferRequest, given: Any) -> list[Any] | None:
    """Copies of a call's inputs. None if they are on a device, or will make the call fail with OpenVINO's error."""
    with suppress(RuntimeError, LookupError, TypeError, ValueError):
        return _inputs_of(request, given)
    return None


class Sample:
    """A fair sample of the calls; or for a model with a state, the first calls of one request, in order."""

    def __init__(self, most_bytes: int, in_order: bool) -> None:
        self.calls: list[Call] = []
        self._most_bytes, self._in_order = most_bytes, in_order
        self._seen, self._room, self._bytes = 0, _MOST_CALLS, 0
        self._request: Hashable = None
        self._was_reset = False
        self._random = random.Random(0)

    def reset(self, request: Hashable) -> None:
        self._was_reset = self._was_reset or request == self._request

    def place_for(self, request: Hashable) -> int | None:
        """Where the next call of this request belongs, or None if it is not to be kept."""
        if self._in_order:
            self._request = self._request or request
            return len(self.calls) if request == self._request and len(self.calls) < self._room else None
        self._seen += 1
        place = len(self.calls) if len(self.calls) < self._room else self._random.randrange(self._seen)
        return place if place < self._room else None

    def keep(self, place: int, inputs: list[Any] | None) -> None:
        """Keep what `copy_inputs` gave for a call that has now been made."""
        if inputs is None:
            # Later calls of a model with a state make no sense without this one.
            self._room = len(self.calls) if self._in_order else self._room
            return
        self.calls[place : place + 1] = [Call(inputs, self._was_reset)]
        self._was_reset = False
        self._bytes += sum(each.byte_size if isinstance(each, ov.Tensor) else each.nbytes for each in inputs)
        if self._bytes > self._most_bytes:
            self._room = len(self.calls)

    def replay(self, request: ov.InferRequest) -> int:
        """Make the calls, again and again if they are quick. Returns how many were made."""
        made, started = 0, time.perf_counter()
        while time.perf_counter() - started < _LEAST_S:
            for number, call in enumerate(self.calls):
                if self._in_order and (call.resets_state or not number):
                    request.reset_state()
                request.infer(call.inputs, share_outputs=True)
                made += 1
                if time.perf_counter() - started > _MOST_S:
                    return made
        return made
