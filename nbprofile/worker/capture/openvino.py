"""Switches counters on in every model that OpenVINO compiles, and counts its calls."""

from __future__ import annotations

import functools
import os
from contextlib import suppress
from typing import Any

import openvino as ov

from ..protocol import Json
from ..runtimes.openvino import settings, source
from ..runtimes.openvino.counters import Counters
from . import Handle, Recorder

_TAG = "_nbprofile_model"


class _Model:
    def __init__(self, recorder: Recorder, compiled: Any, given: Any = None) -> None:
        # Second handles, so that the user's own can go; and the model as it is now, wherever it may be later.
        self.recorder, self._compiled = recorder, ov.CompiledModel(compiled)
        is_path = isinstance(given, (str, os.PathLike))
        self._given = os.path.abspath(given) if is_path else given.clone() if isinstance(given, ov.Model) else given
        self._calls, self._request = 0, None
        self._counters: Counters | None = None
        self._counted = str(settings.ask(compiled, "PERF_COUNT")) in ("True", "YES") or given is not None
        # The first call can be taken out of the running means only if we have seen every call, on one stream.
        self._exact = given is not None and settings.ask(compiled, "OPTIMAL_NUMBER_OF_INFER_REQUESTS") == 1

    def _open(self) -> Counters:
        reported = settings.ask(self._compiled, "EXECUTION_DEVICES") or ["CPU"]
        devices = [
            name.strip("()").removesuffix(".0") for name in ([reported] if isinstance(reported, str) else reported)
        ]
        placed = (
            ov.Core().query_model(self._model(), f"HETERO:{','.join(devices)}")
            if len(devices) > 1 and self._given is not None
            else {}
        )
        return Counters(
            self._compiled, self._request, devices[0], {key: name.removesuffix(".0") for key, name in placed.items()}
        )

    def _model(self) -> Any:
        return ov.Core().read_model(self._given) if isinstance(self._given, str) else self._given

    def called(self, request: Any, waited: bool) -> None:
        self._calls += 1
        if self._calls == 1:
            self._request = ov.InferRequest(request)
            if self._counted and self._exact and waited:
                self._counters = self._open()
                self._counters.end_lap(1)

    def finish(self) -> Json | None:
        if self._calls and not self._counted:
            self.recorder.missed("OpenVINO")
        if not self._calls or not self._counted:
            return None
        assert self._request is not None
        self._request.wait()
        warm = self._counters is not None and self._calls > 1
        counters = self._counters or self._open()
        if warm or not self._counters:
            counters.end_lap(self._calls - warm)
        is_path = isinstance(self._given, (str, os.PathLike))
        name = (
            os.path.basename(self._given) if is_path else str(settings.ask(self._compiled, "NETWORK_NAME") or "model")
        )
        if not warm:
            self.recorder.note(
                "captured", f"The times of {name} are means over all of its calls, the slow first one included."
            )
        kernels = counters.kernels([1] if warm else [])
        for kernel in kernels:
            # The counters miss the work of a layer that a GPU leaves to the host.
            kernel.update({"time_ms": None} if kernel.get("host_of") and not kernel["kernel"] else {})
        graph = None
        # Its file may be gone by now.
        with suppress(RuntimeError, AttributeError):
            graph = source.graph(self._model())
        return {"name": name, "runtime": "openvino", "calls": self._calls, "kernels": kernels, "graph": graph}


def hook(recorder: Recorder) -> None:
    def model_of(holder: Any, compiled: Any) -> Handle:
        """A model from before this recorder is taken up when it is first used."""
        found = getattr(holder, _TAG, None)
        if found is None or found.recorder is not recorder:
            found = recorder.track(_Model(recorder, compiled()))
            setattr(holder, _TAG, found)
        return found

    def compiling(original: Any) -> Any:
        @functools.wraps(original)
        def compile_model(self: Any, model: Any, device_name: Any = None, config: Any = None, **more: Any) -> Any:
            compiled = original(self, model, device_name, {**(config or {}), "PERF_COUNT": "YES"}, **more)
            setattr(compiled, _TAG, recorder.track(_Model(recorder, compiled, model)))
            return compiled

        return compile_model

    def creating(original: Any) -> Any:
        def create_infer_request(self: Any) -> Any:
            request = original(self)
            setattr(request, _TAG, model_of(self, lambda: self))
            return request

        return create_infer_request

    def queueing(original: Any) -> Any:
        def initialise(self: Any, model: Any, *arguments: Any, **more: Any) -> None:
            original(self, model, *arguments, **more)
            setattr(self, _TAG, model_of(model, lambda: model))

        return initialise

    def counting(waited: bool, is_queue: bool = False) -> Any:
        def wrap(original: Any) -> Any:
            @functools.wraps(original)
            def call(self: Any, *arguments: Any, **more: Any) -> Any:
                request = self[self.get_idle_request_id()] if is_queue else self
                result = original(self, *arguments, **more)
                model_of(self, request.get_compiled_model).model.called(request, waited)
                return result

            return call

        return wrap

    recorder.patch(ov.Core, "compile_model", compiling)
    recorder.patch(ov.CompiledModel, "create_infer_request", creating)
    recorder.patch(ov.AsyncInferQueue, "__init__", queueing)
    recorder.patch(ov.InferRequest, "infer", counting(waited=True))
    recorder.patch(ov.InferRequest, "start_async", counting(waited=False))
    recorder.patch(ov.AsyncInferQueue, "start_async", counting(waited=False, is_queue=True))
