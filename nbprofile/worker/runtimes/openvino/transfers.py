"""Times the copies between the host and a GPU, which the counters leave out.

Whether the plugin copies a tensor, or lets the GPU read the host's memory, depends on the device. So a copy takes what
a tiny model takes longer with that tensor on the host than with it on the device.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from ...shared.json_types import Json
from ...shared.kernels import new_kernel
from ...shared.measurements import RuntimeKernel
from . import source
from .probes import extra_ms

_SECONDS = 0.03


class _Copy(NamedTuple):
    op: str
    device: str
    element_type: ov.Type
    shape: tuple[int, ...]


def _crossings(model: ov.Model, device_of: Callable[[ov.Node], str], shapes: Json) -> Iterator[tuple[str, _Copy]]:
    """The tensors that enter or leave a GPU. `shapes` holds those of the model's inputs and outputs."""
    live = set()
    for op in model.get_ordered_ops():
        values = [value for value in op.input_values() if value.get_node().get_name() in live]
        if values or op.get_type_name() == "Parameter":
            live.add(op.get_name())
        for value in values:
            ends = {"CopyToHost": device_of(value.get_node()), "CopyToDevice": device_of(op)}
            name, stated = source.output_name(value), value.get_partial_shape()
            shape = stated.to_shape() if stated.is_static else shapes.get(name)
            if shape is None or len(set(ends.values())) == 1:
                continue
            for kind, device in ends.items():
                if device.startswith("GPU"):
                    yield name, _Copy(kind, device, value.get_element_type(), tuple(shape))


def _probe(copies: Sequence[_Copy]) -> ov.Model:
    """A model that has an input or an output for each copy, named by its position, and does little else."""
    parameters, outputs = [], []
    for position, copy in enumerate(copies):
        if copy.op == "CopyToDevice":
            copied = parameter = ops.parameter(copy.shape, copy.element_type)
            outputs.append(ops.gather(ops.reshape(parameter, [-1], False), [0], 0))
        else:
            parameter = ops.parameter([1], copy.element_type)
            filled = ops.broadcast(parameter, [math.prod(copy.shape)])
            copied = ops.reshape(filled, np.array(copy.shape, np.int64), False)
            outputs.append(copied)
        copied.output(0).set_names({f"copy {position}"})
        parameters.append(parameter)
    return ov.Model(outputs, parameters)


def _times_ms(core: ov.Core, device: str, copies: Sequence[_Copy]) -> dict[_Copy, float]:
    context = core.get_default_context(device)
    compiled = core.compile_model(_probe(copies), device, {"PERFORMANCE_HINT": "LATENCY"})
    resident = [context.create_tensor(copy.element_type, ov.Shape(copy.shape), {}) for copy in copies]

    def call_with(on_host: int | None) -> Callable[[], object]:
        request = compiled.create_infer_request()
        for position, tensor in enumerate(resident):
            if position != on_host:
                request.set_tensor(f"copy {position}", tensor)
        # `infer` would read every output.
        return lambda: (request.start_async(), request.wait())

    baseline = call_with(None)
    return {copy: extra_ms(call_with(position), baseline, _SECONDS) for position, copy in enumerate(copies)}


def measure(core: ov.Core, model: ov.Model, device_of: Callable[[ov.Node], str], shapes: Json) -> list[RuntimeKernel]:
    """A kernel for each copy."""
    crossings = [each for each in dict.fromkeys(_crossings(model, device_of, shapes)) if all(each[1].shape)]
    times_ms: dict[_Copy, float] = {}
    for device in {copy.device for _, copy in crossings}:
        times_ms.update(_times_ms(core, device, list({copy: None for _, copy in crossings if copy.device == device})))
    return [
        {**new_kernel(name, copy.op, copy.device, [name], times_ms[copy], inserted=True), "timed_alone": True}
        for name, copy in crossings
    ]
