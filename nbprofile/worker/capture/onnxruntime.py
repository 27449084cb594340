"""Switches profiling on in every session of ONNX Runtime, and counts its calls."""

from __future__ import annotations

import functools
import itertools
import json
import os
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ..protocol import Json
from ..runtimes.onnxruntime import events
from . import Recorder

_TAG = "_nbprofile_model"
# The profile grows with every call, so only the first ones are timed.
_MOST_CALLS = 50
_NUMBERS = itertools.count()


class _Model:
    def __init__(self, session: Any, given: Any) -> None:
        # The session inside the user's, so that theirs can go.
        self._session, self._calls = session._sess, 0
        self._name = os.path.basename(given) if isinstance(given, (str, os.PathLike)) else "model"
        self._profile = ""

    def called(self) -> None:
        self._calls += 1
        if self._calls == _MOST_CALLS:
            self._profile = self._session.end_profiling()

    def finish(self) -> Json | None:
        profile = Path(self._profile or self._session.end_profiling())
        if not self._calls:
            return None
        recorded = json.loads(profile.read_text(encoding="utf-8", errors="replace"), strict=False)
        kernels, _ = events.read_kernels(recorded, range(self._calls > 1, _MOST_CALLS), {})
        for kernel in kernels:
            if kernel["device"] != "CPU":
                # The event ends when the kernel is launched.
                kernel.update(host_ms=kernel["time_ms"], time_ms=None)
        return {"name": self._name, "runtime": "onnxruntime", "calls": self._calls, "kernels": kernels, "graph": None}


def hook(recorder: Recorder) -> None:
    def creating(original: Any) -> Any:
        @functools.wraps(original)
        def initialise(self: Any, path_or_bytes: Any, sess_options: Any = None, *arguments: Any, **more: Any) -> None:
            options = sess_options or ort.SessionOptions()
            if options.enable_profiling:
                recorder.note(
                    "not_captured", "A session of ONNX Runtime writes a profile of its own, and was left alone."
                )
                original(self, path_or_bytes, options, *arguments, **more)
                setattr(self, _TAG, False)
                return
            prefix = options.profile_file_prefix
            options.enable_profiling = True
            options.profile_file_prefix = os.path.join(recorder.scratch, f"{os.getpid()}-{next(_NUMBERS)}")
            try:
                original(self, path_or_bytes, options, *arguments, **more)
            finally:
                options.enable_profiling, options.profile_file_prefix = False, prefix
            setattr(self, _TAG, recorder.track(_Model(self, path_or_bytes)))

        return initialise

    def counting(original: Any) -> Any:
        @functools.wraps(original)
        def call(self: Any, *arguments: Any, **more: Any) -> Any:
            result, model = original(self, *arguments, **more), getattr(self, _TAG, None)
            if model and model.recorder is recorder:
                model.model.called()
            elif model is not False:
                recorder.missed("ONNX Runtime")
            return result

        return call

    recorder.patch(ort.InferenceSession, "__init__", creating)

    def rebuilding(original: Any) -> Any:
        def set_providers(self: Any, *arguments: Any, **more: Any) -> None:
            original(self, *arguments, **more)
            setattr(self, _TAG, False)
            recorder.note(
                "not_captured", "Calls after set_providers are missing. Pass the providers to InferenceSession."
            )

        return set_providers

    recorder.patch(ort.InferenceSession, "set_providers", rebuilding)
    for name in ("run", "run_with_iobinding", "run_with_ort_values"):
        recorder.patch(ort.InferenceSession, name, counting)
