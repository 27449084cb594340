"""Records the layers of every model that OpenVINO compiles, and counts its calls.

Counters cannot be switched off once a model is compiled. So a script's models are compiled with them, and a cell's,
which live on, are left as they are: some of their calls are made again afterwards, on a copy that has counters. So
are those of a script that overlaps them.
"""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import openvino as ov
from openvino._pyopenvino import VariableState

from ...capture import Handle, Recorder
from ...shared.json_types import Json
from ...shared.messages import CapturedModel
from . import settings, source
from .counters import Counters
from .layers import Layers
from .replay import Sample, copy_inputs

_TAG = "_nbprofile_model"
# How many bytes of inputs are kept. In a script, they add to its peak of memory.
_SCRIPT_BYTES, _VARYING_BYTES, _CELL_BYTES = 2**20, 2**25, 2**28
_MOST_SAMPLED = 5
_THREAD = threading.local()


@contextmanager
def _unrecorded() -> Iterator[None]:
    """The models that this thread compiles and calls meanwhile are ours, and not the user's."""
    before, _THREAD.is_ours = getattr(_THREAD, "is_ours", False), True
    try:
        yield
    finally:
        _THREAD.is_ours = before


def _unless_ours(wrap: Any) -> Any:
    def install(original: Any) -> Any:
        wrapped = wrap(original)

        @functools.wraps(original)
        def either(*arguments: Any, **more: Any) -> Any:
            return (original if getattr(_THREAD, "is_ours", False) else wrapped)(*arguments, **more)

        return either

    return install


def _is_path(given: Any) -> bool:
    return isinstance(given, (str, os.PathLike))


def _counters(core: ov.Core, compiled: Any, request: Any, model: ov.Model | None) -> Counters:
    devices = [name.strip("()").removesuffix(".0") for name in settings.execution_devices(compiled) or ["CPU"]]
    placed = core.query_model(model, f"HETERO:{','.join(devices)}") if len(devices) > 1 and model else {}
    return Counters(compiled, request, devices[0], {key: name.removesuffix(".0") for key, name in placed.items()})


class _Compilation(NamedTuple):
    """The arguments of a call to `compile_model`."""

    core: ov.Core
    model: Any = None
    device: Any = None
    config: Json | None = None
    weights: Any = None

    def read(self) -> ov.Model:
        """A copy of the model as it is now."""
        if hasattr(self.model, "clone"):
            return ov.Model(self.model.clone())
        if self.weights is None:
            # The file may be written over before the replay, and mapped weights would then end the process.
            return self.core.read_model(self.model, config={"ENABLE_MMAP": False})
        return self.core.read_model(self.model if isinstance(self.model, bytes) else self.model.encode(), self.weights)


class _Model:
    """What is common to both ways of recording. By itself, it is a model that has no counters and no source."""

    def __init__(self, recorder: Recorder, compiled: Any, how: _Compilation) -> None:
        # A second handle, so that the user's own can go.
        self.recorder, self._compiled = recorder, ov.CompiledModel(compiled)
        self._core, self._device, self._config = how.core, how.device, how.config or {}
        name = os.path.basename(how.model) if _is_path(how.model) else settings.ask(compiled, "NETWORK_NAME")
        self._name, self._calls = name or "model", 0
        self.sample: Sample | None = None

    def calling(self, request: Any, waited: bool) -> None:
        """Comes before each call, as `called` comes after it."""

    def called(self, request: Any, waited: bool) -> None:
        self._calls += 1

    def finish(self) -> CapturedModel | None:
        if self._calls:
            self.recorder.missed("OpenVINO")
        return None

    def _found(
        self, model: ov.Model | None, compiled: Any, counters: Counters, intervals: Sequence[int]
    ) -> CapturedModel:
        if model is None:
            kernels = counters.kernels(intervals)
        else:
            layers = Layers(self._core, model, compiled, counters)
            for call in self.sample.calls[:_MOST_SAMPLED] if self.sample else ():
                layers.sample(call.inputs)
            kernels = layers.kernels(intervals)
        graph = source.graph(model) if model else None
        return {"name": self._name, "runtime": "openvino", "calls": self._calls, "kernels": kernels, "graph": graph}

    def _replay(self, model: ov.Model, sample: Sample) -> CapturedModel:
        """Make the sampled calls again, on a copy that has counters and one stream."""
        device = settings.without_batching(self._device) if isinstance(self._device, str) else self._device
        config = {**self._config, **settings.one_stream_of(self._compiled), "PERF_COUNT": "YES"}
        # If the user has let go of the model, the copy can take its memory.
        del self._compiled
        compiled = self._core.compile_model(model, device, config)
        request = compiled.create_infer_request()
        counters = _counters(self._core, compiled, request, model)
        request.infer(sample.calls[0].inputs)
        counters.read_counters(1)
        counters.read_counters(sample.replay(request))
        return self._found(model, compiled, counters, [1])


def _file_state(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


class _Counted(_Model):
    """A model that has counters of its own. They are running means, which include the slow first call.

    That call can be taken out only if it ran alone and every call was seen, on one stream. Otherwise it is replayed.
    """

    def __init__(self, recorder: Recorder, compiled: Any, how: _Compilation) -> None:
        super().__init__(recorder, compiled, how)
        self._request, self._model, self._path = None, None, None
        self._counters: Counters | None = None
        with suppress(RuntimeError, OSError):
            if _is_path(how.model) and how.weights is None:
                # A file is read only at the end, since a second copy of its weights would add to the peak of memory.
                self._state, self._path = _file_state(how.model), os.path.abspath(how.model)
            elif how.model is not None:
                self._model = how.read()
        self._has_source = self._path is not None or self._model is not None
        self._is_exact = how.model is not None and settings.ask(compiled, "OPTIMAL_NUMBER_OF_INFER_REQUESTS") == 1

    def _source(self) -> ov.Model | None:
        """None if it is unknown, or if its file has changed or gone."""
        with suppress(RuntimeError, OSError):
            if self._path and _file_state(self._path) == self._state:
                return self._core.read_model(self._path)
        return self._model

    def _open(self) -> Counters:
        is_split = len(settings.execution_devices(self._compiled)) > 1
        return _counters(self._core, self._compiled, self._request, self._source() if is_split else None)

    def calling(self, request: Any, waited: bool) -> None:
        if self._has_source and self.sample is None:
            # Where shapes vary, one call does not stand for the others in a replay.
            varies = not (self._is_exact and waited) and any(p.partial_shape.is_dynamic for p in request.model_inputs)
            with _unrecorded():
                has_state = bool(request.query_state())
            self.sample = Sample(_VARYING_BYTES if varies else _SCRIPT_BYTES, in_order=has_state)

    def called(self, request: Any, waited: bool) -> None:
        self._calls += 1
        if self._calls == 1:
            self._request = ov.InferRequest(request)
            if self._is_exact and waited:
                with self.recorder.off_the_clock():
                    self._counters = self._open()
                    self._counters.read_counters(1)

    @_unrecorded()
    def finish(self) -> CapturedModel | None:
        if self._request is None:
            return None
        self._request.wait()
        model = self._source()
        if self._counters is None and model and self.sample and self.sample.calls:
            self._request = None
            return self._replay(model, self.sample)
        warm = self._counters is not None and self._calls > 1
        counters = self._counters or self._open()
        if warm or not self._counters:
            counters.read_counters(self._calls - warm)
        if not warm:
            message = f"The times of {self._name} are means over all of its calls, the slow first one included."
            self.recorder.note("captured", message)
        return self._found(model, self._compiled, counters, [1] if warm else [])


class _Replayed(_Model):
    """A model without counters, whose calls are made again on a copy."""

    def __init__(self, recorder: Recorder, compiled: Any, how: _Compilation) -> None:
        super().__init__(recorder, compiled, how)
        self._model = how.read()
        self.sample = Sample(_CELL_BYTES, in_order=bool(self._model.get_variables()))

    @_unrecorded()
    def finish(self) -> CapturedModel | None:
        try:
            if self.sample and self.sample.calls:
                return self._replay(self._model, self.sample)
            if self._calls:
                message = f"The inputs of {self._name} are not in the host's memory, so its layers are missing."
                self.recorder.note("not_captured", f"{message} Run the cell as a script, with `--on local`.")
            return None
        finally:
            # The user's objects still refer to this one.
            del self._model
            self.sample = None


def _has_counters(compiled: Any) -> bool:
    return str(settings.ask(compiled, "PERF_COUNT")) in ("True", "YES")


def hook(recorder: Recorder) -> None:
    owners: weakref.WeakKeyDictionary[Any, tuple[Handle, Hashable]] = weakref.WeakKeyDictionary()
    recorder.at_stop(owners.clear)

    def model_of(holder: Any, compiled: Any) -> Handle:
        """A model from before this recorder is taken up when it is first used."""
        found = getattr(holder, _TAG, None)
        if found is None or found.recorder is not recorder:
            own = compiled()
            found = recorder.track((_Counted if _has_counters(own) else _Model)(recorder, own, _Compilation(ov.Core())))
            setattr(holder, _TAG, found)
        return found

    def compiling(original: Any) -> Any:
        def compile_model(self: Any, model: Any, device_name: Any = None, config: Any = None, **more: Any) -> Any:
            config = dict(config or {})
            forced = {"PERF_COUNT": "YES"} if recorder.ends_with_process else {}
            compiled = original(self, model, device_name, {**config, **forced}, **more)
            with recorder.off_the_clock():
                how = _Compilation(self, model, device_name, config, more.get("weights"))
                recorded = _Model(recorder, compiled, how)
                if forced or _has_counters(compiled):
                    recorded = _Counted(recorder, compiled, how)
                else:
                    # What was compiled from a cache or a blob may have no source that can be read.
                    with suppress(RuntimeError):
                        recorded = _Replayed(recorder, compiled, how)
            setattr(compiled, _TAG, recorder.track(recorded))
            return compiled

        return compile_model

    def creating(original: Any) -> Any:
        def create_infer_request(self: Any) -> Any:
            request = original(self)
            setattr(request, _TAG, model_of(self, lambda: self))
            # It may have the id of a request that is gone, and has a fresh state.
            was_reset(getattr(request, _TAG), (id(request), None))
            return request

        return create_infer_request

    def queueing(original: Any) -> Any:
        def initialise(self: Any, model: Any, *arguments: Any, **more: Any) -> None:
            original(self, model, *arguments, **more)
            setattr(self, _TAG, model_of(model, lambda: model))

        return initialise

    def counting(waited: bool, is_queue: bool = False) -> Any:
        def wrap(original: Any) -> Any:
            def call(self: Any, inputs: Any = None, *arguments: Any, **more: Any) -> Any:
                index = self.get_idle_request_id() if is_queue else None
                request = self[index] if is_queue else self
                model = model_of(self, request.get_compiled_model).model
                model.calling(request, waited)
                place = model.sample and model.sample.place_for((id(self), index))
                if place is not None:
                    with recorder.off_the_clock():
                        kept = copy_inputs(request, inputs)
                result = original(self, inputs, *arguments, **more)
                if place is not None:
                    model.sample.keep(place, kept)
                model.called(request, waited)
                return result

            return call

        return wrap

    def was_reset(handle: Handle | None, request: Hashable) -> None:
        if handle and handle.model.sample:
            handle.model.sample.reset(request)

    def resetting(original: Any) -> Any:
        def reset_state(self: Any) -> Any:
            was_reset(getattr(self, _TAG, None), (id(self), None))
            return original(self)

        return reset_state

    def querying(original: Any) -> Any:
        def query_state(self: Any) -> Any:
            states = original(self)
            owners.update(dict.fromkeys(states, (model_of(self, self.get_compiled_model), (id(self), None))))
            return states

        return query_state

    def resetting_one(original: Any) -> Any:
        def reset(self: Any) -> Any:
            was_reset(*owners.get(self, (None, None)))
            return original(self)

        return reset

    for owner, name, wrap in (
        (ov.Core, "compile_model", compiling),
        (ov.CompiledModel, "create_infer_request", creating),
        (ov.AsyncInferQueue, "__init__", queueing),
        (ov.InferRequest, "infer", counting(waited=True)),
        (ov.InferRequest, "start_async", counting(waited=False)),
        (ov.AsyncInferQueue, "start_async", counting(waited=False, is_queue=True)),
        (ov.InferRequest, "reset_state", resetting),
        (ov.InferRequest, "query_state", querying),
        (VariableState, "reset", resetting_one),
    ):
        recorder.patch(owner, name, _unless_ours(wrap))
