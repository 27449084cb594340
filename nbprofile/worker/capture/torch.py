"""Profiles the first calls of every model of PyTorch, with the backward passes and optimizer steps that follow."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections import Counter
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..protocol import Json
from ..runtimes.torch.rows import Rows, remarks
from ..runtimes.torch.settings import label
from ..runtimes.torch.spans import Recording, Scopes
from . import Recorder

# Events take memory, so only the first calls are recorded, and the rest of the training step that they are in.
_MOST_CALLS = 20
# A step that has gone on for this many calls may never end.
_LONGEST_STEP = 200


class _Model:
    """A module that is called from outside any other, with gradients or without."""

    def __init__(self, capture: _Capture, module: Any, name: str, key: str) -> None:
        self._capture, self.name, self.key, self.calls = capture, name, key, 0
        self.place = next(module.parameters()).device
        # The first call is slow, and counts only if it stays the only one.
        self.spans = [capture.scopes.of_modules(each, module) for each in (f"{key} first", key)]

    def finish(self) -> Json | None:
        rows = self._capture.finish()
        key = self.key if rows.calls[self.key] else f"{self.key} first"
        if not rows.calls[key]:
            return None
        if key != self.key:
            self._capture.recorder.note("captured", f"The times of {self.name} are those of its slow first call.")
        trains = any(model == key and phase == "backward" for model, _, phase in rows.rows)
        kernels = rows.kernels(key, label(self.place), trains)
        for remark in remarks(kernels, self._capture.is_complete):
            self._capture.recorder.note(**remark)
        return {"name": self.name, "runtime": "torch", "calls": self.calls, "kernels": kernels, "graph": None}


class _Capture:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.scopes = recorder, Scopes()
        self._rows = Rows(self.scopes.all)
        self._models: weakref.WeakKeyDictionary[Any, dict[bool, _Model]] = weakref.WeakKeyDictionary()
        self._handles: list[Any] = []
        self._names: Counter[str] = Counter()
        self._recording: Recording | None = None
        self._recorded: list[Recording] = []
        self._home = (os.getpid(), threading.get_ident())
        self._inside = self._awaits_backward = self.starting = self._ended = False
        self.is_complete, self._calls_in_step, self._was_cut = True, 0, False

    def stop(self) -> None:
        if self._recording and self._home == (os.getpid(), threading.get_ident()):
            self._recorded.append(self._recording.stop())
            self._recording, self._awaits_backward, self._calls_in_step = None, False, 0

    def stepped(self, *_: Any) -> None:
        self._calls_in_step = 0

    def going_backward(self) -> None:
        if self._was_cut:
            message = (
                f"A training step of over {_LONGEST_STEP} calls was recorded only in part, so its end may be missing."
            )
            self.recorder.note("not_captured", message)

    def give_way(self) -> None:
        """Only one profiler can run, and the user's own has precedence."""
        self.stop()
        self._ended = True
        self.recorder.note("not_captured", "PyTorch's profiler was in use, and later calls are left to it.")

    def finish(self) -> Rows:
        self.stop()
        self._ended = True
        while self._recorded:
            recording = self._recorded.pop(0)
            self._rows.add(recording.events())
            self.is_complete &= recording.is_complete
        return self._rows

    def _model(self, module: Any) -> _Model:
        known, trains = self._models.setdefault(module, {}), torch.is_grad_enabled() and module.training
        if trains not in known:
            # Its wrappers say nothing about a model.
            inner = getattr(module, "_orig_mod", module)
            inner = inner.module if "DataParallel" in type(inner).__name__ else inner
            name = type(inner).__name__ + (" (training)" if known and trains else " (inference)" if known else "")
            known[trains] = _Model(self, module, name, str(len(self._handles)))
            self._handles.append(self.recorder.track(known[trains]))
        return known[trains]

    def _begin(self, model: _Model) -> None:
        model.calls += 1
        if self._calls_in_step >= _LONGEST_STEP:
            self._was_cut = True
            self.stop()
        elif not self._calls_in_step and model.calls > _MOST_CALLS:
            self.stop()
        if self._ended or (self._recording is None and model.calls > _MOST_CALLS):
            return
        if self._recording is None and torch.autograd._profiler_enabled():
            self.give_way()
            return
        self.starting = True
        self._recording = self._recording or Recording(model.place if model.place.type == "cuda" else None)
        self.starting = False
        self.scopes.names = model.spans[model.calls > 1]
        self._calls_in_step += 1

    def calling(self, original: Any) -> Any:
        marked = self.scopes.marking(original)

        @functools.wraps(original)
        def call(module: Any, /, *arguments: Any, **more: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(module, *arguments, **more)
            if self._home != (os.getpid(), threading.get_ident()):
                self.recorder.note("not_captured", "PyTorch modules that ran on other threads are missing.")
                return original(module, *arguments, **more)
            if self._inside:
                return marked(module, *arguments, **more)
            # Losses and image transforms have no weights, and are no models. A CUDA graph's capture allows no waiting.
            is_model = module in self._models or next(module.parameters(), None) is not None
            if (
                not is_model
                or torch.jit.is_tracing()
                or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
            ):
                return original(module, *arguments, **more)
            self._begin(self._model(module))
            self._inside = True
            try:
                return marked(module, *arguments, **more)
            finally:
                self._inside, self.scopes.names = False, {}
                self._awaits_backward |= bool(self._recording) and torch.is_grad_enabled()
                if not self._awaits_backward:
                    self.stop()

        return call


def hook(recorder: Recorder) -> None:
    capture = _Capture(recorder)

    def preparing(original: Any) -> Any:
        def prepare(profile: Any, *arguments: Any, **more: Any) -> Any:
            if not capture.starting:
                capture.give_way()
            return original(profile, *arguments, **more)

        return prepare

    def noticing(original: Any) -> Any:
        @functools.wraps(original)
        def backward(*arguments: Any, **more: Any) -> Any:
            capture.going_backward()
            return original(*arguments, **more)

        return backward

    recorder.at_stop(register_optimizer_step_post_hook(capture.stepped).remove)
    recorder.patch(torch.autograd, "backward", noticing)
    recorder.patch(torch.nn.Module, "__call__", capture.calling)
    recorder.patch(torch.autograd.profiler.profile, "_prepare_trace", preparing)
