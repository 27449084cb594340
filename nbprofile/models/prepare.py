"""From what the user gave as a model to files that a worker can load."""

from __future__ import annotations

import json
import os
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..request.request import is_module, is_script, is_torch_model
from ..storage import files
from ..user.errors import Error, did_you_mean
from .formats import checks
from .formats.scripts import script_fields
from .sources import hub


@dataclass(frozen=True)
class Prepared:
    # What to call the model, and what to pass to get it again. A model in memory has no reference.
    label: str
    reference: str | None
    # The worker's `model`, `format`, `graph` and `cut_at`.
    fields: Mapping[str, Any]
    # The name of the file in the job's folder that holds its outline.
    outline: str | None = None


def _demo(name: str, runtime: str | None) -> Path:
    from .sources.demos import DEMOS, RATED, REVISION

    build = DEMOS.get(name) or RATED.get(name)
    if not build:
        raise Error(f'There is no demo "{name}".{did_you_mean(name, DEMOS)} The demos: {", ".join(DEMOS)}.')
    if runtime == "torch" and name == "detector":
        raise Error('demo:detector has an operation that only OpenVINO has. Pass runtime="openvino", or another demo.')
    path = files.folder("models") / f"{name}-{REVISION}.{'npz' if runtime == 'torch' else 'onnx'}"
    if not path.exists():
        files.write(path, build().as_twin() if runtime == "torch" else build().as_onnx().SerializeToString())
    return path


def _save_openvino(model: Any, scratch: Path) -> Path:
    # Never beside the user's files: a model's weights may be mapped from the very .bin that saving would replace.
    path = scratch / f"{secrets.token_hex(4)}.xml"
    try:
        sys.modules["openvino"].save_model(model, str(path), compress_to_fp16=False)
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[-1]
        raise Error(f"Cannot save the model in {scratch}: {reason}. If the disk is full, free some space.") from None
    return path


def label_of(model: Any) -> str:
    """What to call a model that could not be prepared."""
    if not isinstance(model, str | os.PathLike):
        return type(model).__name__
    return str(model) if str(model).startswith(("demo:", "hf:")) else os.path.basename(model)


def _locate(model: Any, runtime: str | None, scratch: Path) -> tuple[Path, str, str | None]:
    """The model's file, label and reference."""
    # Whoever holds such a model has imported its runtime.
    if "openvino" in sys.modules and isinstance(model, sys.modules["openvino"].Model):
        return _save_openvino(model, scratch), model.get_friendly_name(), None
    if not isinstance(model, str | os.PathLike) or not str(model) or "\0" in str(model):
        hint = " Pass the model before it is compiled." if "Compiled" in type(model).__name__ else ""
        raise Error(
            f"Cannot profile {type(model).__name__} {model!r:.60}. Pass a path, an openvino.Model, a torch.nn.Module, "
            f'"hf:owner/repo/file" or "demo:resnet18".{hint}'
        )
    if isinstance(model, str) and model.startswith("demo:"):
        return _demo(model.removeprefix("demo:").lower(), runtime), model.lower(), model.lower()
    if isinstance(model, str) and model.startswith("hf:"):
        return hub.download(model, runtime), model, model
    path = Path(os.path.abspath(os.path.expanduser(model)))
    return path, path.parent.name if path.name == "saved_model.pb" else path.name, str(path)


def prepare(model: Any, options: Mapping[str, Any], scratch: Path) -> Prepared:
    """Check the model. Files that only this job needs go to `scratch`."""
    runtime = options.get("runtime")
    if is_torch_model(model) and runtime not in ("torch", "openvino"):
        raise Error(
            f"{label_of(model)} runs on torch or openvino. For {runtime}, export it, as torch.onnx.export does."
        )
    if is_module(model):
        from .formats.torch_files import save_module

        travels = runtime == "torch" and options["on"] != "local"
        saved = save_module(model, scratch / f"{secrets.token_hex(4)}.module", travels)
        return Prepared(label_of(model), None, saved)
    path, label, reference = _locate(model, runtime, scratch)
    if runtime == "torch" and label.startswith("demo:"):
        return Prepared(label, reference, {"model": str(path), "format": "twin"})
    if is_script(model) and path.exists():
        return Prepared(label, reference, script_fields(path, options))
    path, found = checks.recognise(path)
    checks.check_runtime(label, found, runtime)
    fields: dict[str, Any] = {"model": str(path), "format": found, "cut_at": options.get("cut_at")}
    if found == "pt2":
        from .formats.torch_files import check_exported

        check_exported(path)
    if found != "onnx":
        weights = path.with_suffix(checks.WEIGHTS_SUFFIXES.get(path.suffix, path.suffix))
        return Prepared(
            label, reference, {**fields, "side_files": [weights.name] if weights != path and weights.exists() else []}
        )

    from .formats import onnx_file
    from .formats.onnx_outline import Outline

    content = onnx_file.read(path)
    renamed = onnx_file.name_nodes(content)
    fields["side_files"] = onnx_file.check_external_files(content, path)
    if options.get("cut_at"):
        fields["cut_at"] = onnx_file.cut(content, options["cut_at"])
    outline = Outline(content)
    graph = scratch / f"{secrets.token_hex(4)}.json"
    described = outline.for_worker()
    if options["runtime"] == "onnxruntime":
        onnx_file.check_input_types(content)
        # ONNX Runtime can neither cut nor reshape a model, and calls unnamed nodes by numbers of its own.
        freed = onnx_file.free_inputs(content, fixed_too=bool({"batch", "shapes"} & set(options)))
        described["free_dims"] = onnx_file.input_symbols(content)
        if renamed or freed or options.get("cut_at"):
            fields["adapted"] = str(graph.with_suffix(".onnx"))
            files.write(graph.with_suffix(".onnx"), content.SerializeToString())
    files.write(graph, json.dumps(described).encode())
    outline.save(graph.with_suffix(".outline"))
    return Prepared(label, reference, {**fields, "graph": str(graph)}, graph.with_suffix(".outline").name)
