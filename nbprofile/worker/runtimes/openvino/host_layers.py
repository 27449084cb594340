"""Times the layers that the GPU plugin runs on the host. Its counters miss their work."""

from __future__ import annotations

import statistics
import time

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from ...inputs import Array
from ...protocol import Json
from ...session import elapsed_ms

UNCOUNTED = {"DetectionOutput", "NonMaxSuppression", "Proposal"}
_SECONDS = 0.1


def _depends_on_input(output: ov.Output) -> bool:
    seen, waiting = set(), [output.get_node()]
    while waiting:
        node = waiting.pop()
        if node.get_type_name() == "Parameter":
            return True
        # Shapes are fixed, so what follows from them, such as prior boxes, is constant.
        if node.get_name() not in seen and node.get_type_name() != "ShapeOf":
            seen.add(node.get_name())
            waiting += [value.get_node() for value in node.input_values()]
    return False


def _find(model: ov.Model, kernel: Json) -> ov.Node | None:
    alike = [op for op in model.get_ops() if op.get_type_name() == kernel["op"]]
    named = [op for op in alike if {op.get_friendly_name(), *op.output(0).get_names()} & set(kernel["origins"])]
    return named[0] if named else alike[0] if len(alike) == 1 else None


def time_alone(core: ov.Core, model: ov.Model, kernel: Json, inputs: dict[str, Array]) -> float | None:
    """What a model of only this layer, fed its real inputs, takes beyond a model of no layer, in milliseconds."""
    model = model.clone()
    layer = _find(model, kernel)
    if layer is None:
        return None
    try:
        head = core.compile_model(ov.Model(layer.input_values(), model.get_parameters()), "CPU")
        values = head(list(inputs.values())).to_tuple()
        live = [index for index, output in enumerate(layer.input_values()) if _depends_on_input(output)]
        feeds = [ops.parameter(v.shape, v.dtype) if i in live else ops.constant(v) for i, v in enumerate(values)]
        for port, feed in zip(layer.inputs(), feeds):
            port.replace_source_output(feed.output(0))
        parameters, requests = [feeds[index] for index in live], []
        for outputs in (layer.outputs(), ops.constant(np.zeros(1, np.float32)).outputs()):
            request = core.compile_model(ov.Model(outputs, parameters), kernel["host_of"]).create_infer_request()
            request.infer([values[index] for index in live])
            requests.append(request)
    except RuntimeError:
        return None

    def call_ms(request: ov.InferRequest) -> float:
        started = time.perf_counter()
        request.infer(share_outputs=True)
        return elapsed_ms(started)

    extra_ms: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(extra_ms) < 5 or time.perf_counter() < end:
        extra_ms.append(call_ms(requests[0]) - call_ms(requests[1]))
    return max(0.0, statistics.median(extra_ms))
