"""Times the layers in the body of a Loop, a TensorIterator or an If. OpenVINO's counters do not look inside them."""

from __future__ import annotations

import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from ...shared.json_types import Json
from ...shared.measurements import RuntimeKernel
from ...shared.operations import has_body
from ..session import elapsed_ms
from . import settings, source
from .counters import Counters

_LEAST_INTERVAL_S, _MOST_INTERVAL_S = 0.005, 0.25
_UNROLLED = re.compile(r"(.+?)/\d+/(.+)")


def _trip_count(op: ov.Node) -> ov.Output:
    """A tensor that tells how often the body ran, or for an If whether its first branch did."""
    if isinstance(op, ov.op.if_op):
        return op.input_value(0)
    if op.get_num_iterations() >= 0:
        return ops.constant(np.int64(op.get_num_iterations())).output(0)
    # The inputs decide. So each iteration adds an element to a new output.
    mark = ops.result(ops.constant(np.zeros(1, np.float32)))
    op.get_function().add_results([mark])
    marks = op.get_concatenated_slices(mark.output(0), 0, 1, 1, -1, 0)
    op.validate_and_infer_types()
    return ops.shape_of(marks).output(0)


def _first_iteration(op: ov.Node, branch: int, values: Sequence[Any]) -> tuple[ov.Model, list[Any]] | None:
    """A body as a model of its own, and its inputs. None if its shapes change from one iteration to the next."""
    body, descriptions = source.bodies(op)[branch]
    body = body.clone()
    parameters, results = body.get_parameters(), body.get_results()
    described = {each.body_parameter_index: each for each in descriptions}
    varies = list(map(source.depends_on_input, op.input_values()))
    kept, inputs = [], []
    for index, parameter in enumerate(parameters):
        each = described.get(index)
        if each is None:
            # The number of the iteration.
            value = np.zeros(parameter.get_partial_shape().get_min_shape(), parameter.get_element_type().to_dtype())
        elif isinstance(each, ov.op.util.SliceInputDescription):
            value = np.take(values[each.input_index], range(each.part_size), each.axis)
        else:
            value = values[each.input_index]
        if isinstance(each, ov.op.util.InvariantInputDescription) and not varies[each.input_index]:
            parameter.output(0).replace(ops.constant(value).output(0))
        else:
            parameter.set_partial_shape(ov.PartialShape(value.shape))
            kept.append(parameter)
            inputs.append(value)
    model = ov.Model(results, kept)
    model.validate_nodes_and_infer_types()
    carried = [each for each in descriptions if isinstance(each, ov.op.util.MergedInputDescription)]
    for each in carried:
        after = results[each.body_value_index].get_output_partial_shape(0)
        if after.is_dynamic or np.prod(after.to_shape()) != values[each.input_index].size:
            return None
    return None if model.is_dynamic() else (model, inputs)


class _Body:
    """One body, compiled by itself with counters."""

    def __init__(self, core: ov.Core, model: ov.Model, inputs: list[Any], device: str, config: Json) -> None:
        compiled = core.compile_model(model, device, {**config, "PERF_COUNT": "YES"})
        self._model, self._inputs, self._request = model, inputs, compiled.create_infer_request()
        self._counters = Counters(compiled, self._request, device, {})
        self._inner = Bodies(core, model, compiled, self._counters)
        self._request.infer(inputs)
        self._counters.read_counters(1)
        self._intervals = 0
        # Of one call, with the copying of its inputs and outputs.
        self.fastest_ms = math.inf

    def run_interval(self, trips: int) -> None:
        """Run the body for as long as the loop runs, since a busy machine interrupts long work more than short work."""
        calls, spent_s, started = 0, 0.0, time.perf_counter()
        while spent_s < (_MOST_INTERVAL_S if calls <= trips else _LEAST_INTERVAL_S):
            call_started = time.perf_counter()
            self._request.infer(self._inputs)
            self.fastest_ms = min(self.fastest_ms, elapsed_ms(call_started))
            calls, spent_s = calls + 1, time.perf_counter() - started
        self._counters.read_counters(calls)
        self._intervals += 1
        self._inner.sample(self._inputs)

    def kernels(self) -> list[Json]:
        return self._inner.expand(linked(self._counters.kernels(range(1, self._intervals + 1), self._model)))


class _Control:
    """A layer that has bodies, and how often each of them has run."""

    def __init__(self, core: ov.Core, model: ov.Model, name: str, device: str, config: Json) -> None:
        self._core, self._device, self._config = core, device, config
        self._op = next(op for op in model.get_ops() if op.get_friendly_name() == name and source.bodies(op))
        # Counting the iterations changes the layer, so it is done in a copy.
        copy = model.clone()
        op = next(op for op in copy.get_ops() if op.get_friendly_name() == name and source.bodies(op))
        head = ov.Model([_trip_count(op), *op.input_values()], copy.get_parameters())
        self._head = core.compile_model(head, "CPU")
        self._bodies: dict[int, _Body | None] = {}
        self._runs: Counter[int] = Counter()
        self._samples, self._branch, self._trips = 0, 0, 0

    def sample(self, inputs: Sequence[Any], changed: bool) -> None:
        if changed:
            count, *values = self._head(list(inputs)).to_tuple()
            is_if = isinstance(self._op, ov.op.if_op)
            self._branch, self._trips = (int(not count.item()), 1) if is_if else (0, int(count.item()))
            if self._trips and self._branch not in self._bodies:
                alone = _first_iteration(self._op, self._branch, values)
                self._bodies[self._branch] = alone and _Body(self._core, *alone, self._device, self._config)
        self._samples += 1
        self._runs[self._branch] += self._trips
        if body := self._bodies.get(self._branch):
            body.run_interval(self._trips)

    def kernels(self, outer: Json) -> list[Json]:
        """Its bodies' kernels, whose time is taken out of `outer`. Nothing, unless all that ran could be timed."""
        found, whole_ms = [], 0.0
        for branch, body in self._bodies.items():
            if body is None:
                return []
            repeats = self._runs[branch] / self._samples
            whole_ms += repeats * body.fastest_ms
            for kernel in body.kernels():
                kernel.update(repeats=repeats * kernel.get("repeats", 1), timed_alone=True)
                kernel.update({key: kernel[key] * repeats for key in ("time_ms", "host_ms") if kernel[key]})
                if "inside" not in kernel:
                    kernel.update(inside=outer["name"], branch=source.branch_name(self._op, branch))
                found.append(kernel)
        body_ms = sum(kernel["time_ms"] or 0 for kernel in found)
        if outer["time_ms"] is not None and body_ms:
            # Only the outer kernel was timed in place. It keeps no more than starting the body and copying take, and
            # the body's kernels share the rest. Otherwise any noise between the two would pass for its own time.
            own_ms = max(0.0, min(outer["time_ms"], whole_ms) - body_ms)
            for kernel in found:
                kernel["time_ms"] = kernel["time_ms"] and kernel["time_ms"] * (outer["time_ms"] - own_ms) / body_ms
            outer["time_ms"] = own_ms
        return found


class Bodies:
    """Runs the bodies of a compiled model's layers between its intervals, so that both meet the same load."""

    def __init__(self, core: ov.Core, model: ov.Model, compiled: ov.CompiledModel, counters: Counters) -> None:
        self._core, self._model, self._compiled, self._counters = core, model, compiled, counters
        self._names = {op.get_friendly_name() for op in model.get_ops() if source.bodies(op)}
        self._controls: dict[str, _Control] = {}
        self._inputs: Sequence[Any] | None = None

    def _find_controls(self) -> None:
        """Find the layers that still have bodies. A plugin may have unrolled a loop, or decided a branch."""
        for kernel in self._counters.kernels([]) if self._names else ():
            names = self._names.intersection(kernel["origins"])
            if has_body(kernel["op"]) and len(names) == 1:
                device = str(kernel["device"])
                config = settings.arithmetic_of(self._compiled, device)
                # A body that cannot be run by itself stays in its layer's row.
                with suppress(RuntimeError):
                    self._controls[kernel["name"]] = _Control(self._core, self._model, min(names), device, config)

    def sample(self, inputs: Sequence[Any]) -> None:
        """Run each body for an interval, on the model's last inputs. The same object means the same values."""
        if self._inputs is None:
            self._find_controls()
        for name, control in list(self._controls.items()):
            try:
                control.sample(inputs, changed=inputs is not self._inputs)
            except RuntimeError:
                del self._controls[name]
        self._inputs = inputs

    def _rolled_up(self, kernels: Sequence[Json]) -> Iterator[Json]:
        """The copies of a kernel in an unrolled loop, called "loop/1/layer" and so on, become one that repeats."""
        firsts: dict[tuple[str, ...], Json] = {}
        merged: dict[int, Json] = {}
        for kernel in kernels:
            kernel["reads"] = [merged.get(id(other), other) for other in kernel["reads"]]
            copies = [found for name in kernel["origins"] if (found := _UNROLLED.fullmatch(name))]
            copies = [found for found in copies if found[1] in self._names]
            if not copies:
                yield kernel
                continue
            origins = [found[2] for found in copies]
            first = merged[id(kernel)] = firsts.setdefault((copies[0][1], kernel["op"], *sorted(origins)), kernel)
            if first is kernel:
                kernel.update(name=origins[0], origins=origins, inside=copies[0][1], repeats=1)
                yield kernel
            else:
                first["repeats"] += 1
                for key in ("time_ms", "host_ms"):
                    first[key] = None if None in (first[key], kernel[key]) else first[key] + kernel[key]

    def expand(self, kernels: Sequence[Json]) -> list[Json]:
        """The `linked` kernels, with those of each body before the kernel that runs it."""
        found = []
        for kernel in list(self._rolled_up(kernels)):
            control = self._controls.get(kernel["name"]) if has_body(kernel["op"]) else None
            found += [*(control.kernels(kernel) if control else ()), kernel]
        return found


def linked(kernels: Sequence[RuntimeKernel]) -> list[Json]:
    """Copies whose `reads` hold the kernels themselves, so that others can be put between them."""
    copies: list[Json] = [dict(kernel) for kernel in kernels]
    for kernel in copies:
        kernel["reads"] = [copies[position] for position in kernel["reads"]]
    return copies


def numbered(kernels: Sequence[Json]) -> list[RuntimeKernel]:
    """The reverse of `linked`."""
    positions = {id(kernel): position for position, kernel in enumerate(kernels)}
    for own, kernel in enumerate(kernels):
        kernel["reads"] = sorted({at for other in kernel["reads"] if (at := positions[id(other)]) < own})
    return cast("list[RuntimeKernel]", kernels)
