"""Makes a model's INT8 form on this machine, and keeps it."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..hosts.agent import version_of
from ..hosts.host import Progress
from ..models.prepare import Prepared, prepare
from ..storage import files
from ..storage.digests import digests
from ..user.errors import Error
from ..worker.shared.json_types import Json
from . import tasks

_SHAPES_RESULT = ("runtime", "cut_at", "shapes", "normalisation", "data_for", "seed", "format")
# Beside the model, the worker lists the inputs that it made up to calibrate it.
_MADE_UP = "made-up-inputs.json"


def is_available() -> bool:
    return version_of("nncf") is not None


def outcome(path: str) -> tuple[Json, Json]:
    """The facts and the note for a run of this INT8 file. They name it only if it was calibrated on real inputs."""
    made_up = json.loads(Path(path).with_name(_MADE_UP).read_bytes())
    if made_up:
        message = (
            f"The INT8 model was calibrated on made-up values for {', '.join(made_up)}, so it shows the speed but is "
            "not fit to ship. Pass real ones as `data`."
        )
        return {}, {"kind": "not_calibrated", "message": message}
    message = f"The INT8 model, calibrated on `data`, is {path}."
    return {"quantized_model": path, "model_file": path}, {"kind": "quantized", "message": message}


def _target(variant: Json, sources: Iterable[Path]) -> Path:
    key = [
        digests(list(sources)),
        _MADE_UP,
        version_of("nncf"),
        version_of("openvino"),
        [variant.get(name) for name in _SHAPES_RESULT],
    ]
    stem = "".join(letter if letter.isalnum() else "-" for letter in Path(variant["label"]).stem)[:60]
    folder = files.folder("int8") / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    return folder / f"{stem}-int8.{'xml' if variant['runtime'] == 'openvino' else 'onnx'}"


def quantized(
    model: Prepared, variant: Json, sources: Iterable[Path], scratch: Path, progress: Progress
) -> tuple[Prepared, str]:
    """The model to measure, and its path. One result serves every batch. `sources` are the variant's files."""
    if variant["runtime"] not in ("openvino", "onnxruntime"):
        raise Error(f'int8 does not run on {variant["runtime"]}. Pass runtime="openvino".')
    if not is_available():
        raise Error(f"int8 needs NNCF. Run `{sys.executable} -m pip install nncf`.")
    target = _target(variant, sources)
    if not target.exists():
        with files.writing(target):
            unfinished = Path(tempfile.mkdtemp(prefix=".", dir=target.parents[1]))
        try:
            written = {"target": str(unfinished / target.name), "made_up_list": str(unfinished / _MADE_UP)}
            spec = {**variant, "batch": None, **written}
            tasks.run_here("quantize", spec, lambda: progress(f"quantizing {model.label}", 0))
            # Another process may have been quicker.
            with suppress(OSError):
                os.rename(unfinished, target.parent)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    if variant["runtime"] == "onnxruntime":
        made = prepare(target, {**variant, "cut_at": None}, scratch)
        return replace(made, label=model.label, reference=model.reference), str(target)
    # The run keeps the original's graph, whose names the quantized layers still have.
    fields = {"model": str(target), "side_files": [target.with_suffix(".bin").name], "cut_at": None}
    kind = "converted" if model.fields["format"] == "converted" else "ir"
    return replace(model, fields={**model.fields, **fields, "format": kind}), str(target)
