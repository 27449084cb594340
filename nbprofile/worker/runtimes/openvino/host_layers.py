"""Times the layers that the GPU plugin runs on the host. Its counters miss their work."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from ...shared.measurements import RuntimeKernel
from .probes import extra_ms
from .source import depends_on_input

_SECONDS = 0.1


def _find(model: ov.Model, kernel: RuntimeKernel) -> ov.Node | None:
    alike = [op for op in model.get_ops() if op.get_type_name() == kernel["op"]]
    named = [op for op in alike if {op.get_friendly_name(), *op.output(0).get_names()} & set(kernel["origins"])]
    return named[0] if named else alike[0] if len(alike) == 1 else None


def time_alone(core: ov.Core, model: ov.Model, kernel: RuntimeKernel, inputs: Sequence[ov.Tensor]) -> float | None:
    """What a model of only this layer, fed its real inputs, takes beyond a model of no layer, in milliseconds."""
    model = model.clone()
    layer = _find(model, kernel)
    if layer is None:
        return None
    try:
        head = core.compile_model(ov.Model(layer.input_values(), model.get_parameters()), "CPU")
        values = head(list(inputs)).to_tuple()
        live = [index for index, output in enumerate(layer.input_values()) if depends_on_input(output)]
        feeds = [ops.parameter(v.shape, v.dtype) if i in live else ops.constant(v) for i, v in enumerate(values)]
        for port, feed in zip(layer.inputs(), feeds):
            port.replace_source_output(feed.output(0))
        parameters, calls = [feeds[index] for index in live], []
        for outputs in (layer.outputs(), ops.constant(np.zeros(1, np.float32)).outputs()):
            request = core.compile_model(ov.Model(outputs, parameters), kernel["host_of"]).create_infer_request()
            request.infer([values[index] for index in live])
            calls.append(partial(request.infer, share_outputs=True))
    except RuntimeError:
        return None
    return extra_ms(calls[0], calls[1], _SECONDS)
