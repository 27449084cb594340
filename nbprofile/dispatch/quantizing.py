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

from ..hosts.host import Progress
from ..models.prepare import Prepared, prepare
from ..storage import files
from ..storage.digests import digests
from ..user.errors import Error
from ..worker.shared.json_types import Json
from ..worker.shared.measurements import Note
from ..worker.shared.messages import Variant
from ..worker.shared.runtime_table import DEFAULT
from ..worker.shared.runtimes import installed_version, runtime_named, version_here
from . import tasks

# The fields of a variant on which the result depends.
_DECIDING_FIELDS = ("runtime", "cut_at", "shapes", "normalisation", "data_for", "seed", "format")
# Beside the model, the worker lists the inputs that it made up to calibrate it.
_MADE_UP = "made-up-inputs.json"


def is_available() -> bool:
    return installed_version("nncf") is not None


def outcome(path: str) -> tuple[Json, Note]:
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


def _target(variant: Variant, sources: Iterable[Path], suffix: str) -> Path:
    """Where the INT8 form of this variant is kept."""
    key = [
        digests(list(sources)),
        _MADE_UP,
        installed_version("nncf"),
        version_here(variant["runtime"]),
        [variant.get(name) for name in _DECIDING_FIELDS],
    ]
    stem = "".join(letter if letter.isalnum() else "-" for letter in Path(variant["label"]).stem)[:60]
    folder = files.folder("int8") / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    return folder / f"{stem}-int8{suffix}"


def quantized(
    model: Prepared, variant: Variant, sources: Iterable[Path], scratch: Path, progress: Progress
) -> tuple[Prepared, str]:
    """The model to measure, and its path. One result serves every batch. `sources` are the variant's files."""
    int8_format = runtime_named(variant["runtime"]).int8_format
    if not int8_format:
        raise Error(f'int8 does not run on {variant["runtime"]}. Pass runtime="{DEFAULT.name}".')
    if not is_available():
        raise Error(f"int8 needs NNCF. Run `{sys.executable} -m pip install nncf`.")
    target = _target(variant, sources, ".onnx" if int8_format == "onnx" else ".xml")
    if not target.exists():
        with files.writing(target):
            unfinished = Path(tempfile.mkdtemp(prefix=".", dir=target.parents[1]))
        try:
            written: Variant = {"target": str(unfinished / target.name), "made_up_list": str(unfinished / _MADE_UP)}
            spec: Variant = {**variant, "batch": None, **written}
            tasks.run_here("quantize", spec, lambda: progress(f"quantizing {model.label}", 0))
            # Another process may have been quicker.
            with suppress(OSError):
                os.rename(unfinished, target.parent)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    if int8_format == "onnx":
        made = prepare(target, {**variant, "cut_at": None}, scratch)
        return replace(made, label=model.label, reference=model.reference), str(target)
    # The run keeps the original's graph, whose names the quantized layers still have.
    fields: Variant = {"model": str(target), "side_files": [target.with_suffix(".bin").name], "cut_at": None}
    kind = "converted" if model.fields["format"] == "converted" else "ir"
    return replace(model, fields={**model.fields, **fields, "format": kind}), str(target)
