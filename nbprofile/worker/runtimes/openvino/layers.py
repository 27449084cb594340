"""All of a model's kernels: those that the counters report, and those that must be timed alone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import openvino as ov

from ...shared.measurements import RuntimeKernel
from ...shared.openvino_counters import HOST_LAYERS
from . import bodies, host_layers, source, transfers
from .counters import Counters


class Layers:
    def __init__(self, core: ov.Core, model: ov.Model, compiled: ov.CompiledModel, counters: Counters) -> None:
        self._core, self._model, self._counters = core, model, counters
        self._bodies = bodies.Bodies(core, model, compiled, counters)
        self._inputs: Sequence[Any] | None = None

    def sample(self, inputs: Sequence[ov.Tensor]) -> None:
        """Take note of the model's inputs in the last interval. The same object means the same values."""
        self._inputs = inputs
        self._bodies.sample(inputs)

    def _transfers(self, inputs: Sequence[ov.Tensor]) -> list[RuntimeKernel]:
        tensors = [*inputs, *self._counters.request.output_tensors]
        ends = [*self._model.inputs, *(result.input_value(0) for result in self._model.get_results())]
        shapes = {source.output_name(end): tuple(tensor.shape) for end, tensor in zip(ends, tensors)}
        # What cannot be timed here stays part of the time outside the layers.
        with suppress(RuntimeError):
            return transfers.measure(self._core, self._model, self._counters.device_of, shapes)
        return []

    def kernels(self, intervals: Sequence[int], with_transfers: bool = True) -> list[RuntimeKernel]:
        kernels, inputs = self._counters.kernels(intervals, self._model), self._inputs
        for kernel in kernels:
            if inputs is not None and kernel.get("host_of") and kernel["op"] in HOST_LAYERS:
                alone_ms = host_layers.time_alone(self._core, self._model, kernel, inputs)
                kernel.update({"time_ms": alone_ms, "host_ms": alone_ms, "timed_alone": True})
        copies = self._transfers(inputs) if with_transfers and inputs is not None and self._counters.has_gpu else []
        before, after = ([dict(copy) for copy in copies if copy["op"] == op] for op in ("CopyToDevice", "CopyToHost"))
        return bodies.numbered([*before, *self._bodies.expand(bodies.linked(kernels)), *after])
