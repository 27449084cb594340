"""From requests to what a worker and a later collector need to know of each."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..hosts.agent import version_of
from ..hosts.host import Progress
from ..models import data
from ..models.prepare import Prepared, label_of, prepare
from ..models.probes import PROBED, probes
from ..record.errors import Error
from ..record.request import Request, is_torch_model
from . import errands

Json = dict[str, Any]

_PATHS = ("model", "graph", "adapted", "data")
_PATH_LISTS = ("extensions", "files")


def _resolve_files(config: Mapping[str, str], paths: Sequence[str]) -> dict[str, str]:
    """A value that names one of the run's files becomes its full path, which holds wherever the worker runs."""
    by_name = {os.path.basename(path): path for path in paths}
    full = {value: os.path.abspath(value) for value in config.values() if os.path.abspath(value) in paths}
    return {key: full.get(value) or by_name.get(value, value) for key, value in config.items()}


def _plan(request: Request, model: Prepared | None) -> Json:
    """What is known of a run before it is measured. It is kept with the job, and so holds no secret."""
    options, label = {**request.options, "env": request.public_env()}, model.label if model else label_of(request.model)
    place = " of ".join(filter(None, [options.get("device"), options["on"] != "local" and options["on"]])) or "local"
    heading = {
        "id": secrets.token_hex(4),
        "name": options.get("name") or f"{label} on {place}",
        "named": "name" in options,
        "reference": model and model.reference,
        "options": {name: value for name, value in options.items() if name != "name" and value != {}},
        "settings": {
            "model": label,
            "machine": options["on"],
            **{key: options.get(key) for key in ("runtime", "device", "batch", "streams", "threads", "precision")},
        },
    }
    return {
        "heading": heading,
        "created": datetime.now(UTC).isoformat(),
        "env_not_stored": sorted(set(request.options.get("env", {})) - set(options["env"])),
        "version_here": None
        if options["on"] == "local" or "runtime" not in options
        else version_of(options["runtime"]),
        "device_named": request.device_named,
        "outline": model and model.outline,
    }


def _converted(model: Prepared, options: Json, scratch: Path, progress: Progress) -> Prepared:
    """A model of PyTorch as OpenVINO's IR. Tracing builds the shapes in."""
    target = scratch / f"{secrets.token_hex(4)}.xml"
    variant = {**options, **model.fields, "label": model.label, "runtime": "torch", "target": str(target)}
    variant.update(cut_at=None, extensions=[])
    errands.run_here("convert", variant, lambda: progress(f"converting {model.label} for OpenVINO", 0))
    fields = {"model": str(target), "format": "converted", "side_files": [target.with_suffix(".bin").name]}
    return replace(model, fields={**fields, "shapes": None, "batch": None})


def _prepared(
    request: Request, options: Json, made: dict[str, Prepared], scratch: Path, progress: Progress
) -> Prepared:
    """Variants share a model's files where they can."""
    shaped = bool({"batch", "shapes"} & set(options))
    key = repr((id(request.model), options.get("runtime"), options.get("cut_at"), shaped, options["on"] == "local"))
    made[key] = model = made.get(key) or prepare(request.model, options, scratch)
    if options.get("runtime") == "openvino" and is_torch_model(request.model):
        key += repr([options.get(name) for name in ("batch", "shapes", "data")])
        made[key] = model = made.get(key) or _converted(model, options, scratch, progress)
    return model


def plan_all(requests: Sequence[Request], scratch: Path, progress: Progress) -> Iterator[tuple[Json, Json | None]]:
    """Each request's plan, and its variant for the worker. Where the model cannot be used, the plan has an `error`."""
    models: dict[str, Prepared] = {}
    data_files: dict[int, str] = {}
    for request in requests:
        options = dict(request.options)
        given = options.pop("data", None)
        try:
            if given is not None:
                options["data"] = data_files[id(given)] = data_files.get(id(given)) or data.as_file(given)
            if "config" in options:
                options["config"] = _resolve_files(options["config"], options.get("files", []))
            model = _prepared(request, options, models, scratch, progress)
        except Error as error:
            yield {**_plan(replace(request, options=options), None), "error": str(error)}, None
        else:
            variant = {
                **options,
                **model.fields,
                "label": model.label,
                "with_layers": request.with_layers,
                "probes": probes() if options.get("runtime") in PROBED else {},
            }
            yield _plan(replace(request, options=options), model), variant


def files_of(variant: Json) -> Iterator[Path]:
    """Every file that a variant reads."""
    named = [variant[key] for key in _PATHS if variant.get(key)]
    named += [path for key in _PATH_LISTS for path in variant.get(key, ())]
    named += [os.path.normpath(Path(variant["model"]).parent / name) for name in variant.get("side_files", ())]
    for path in map(Path, named):
        if path.is_dir():
            yield from (
                Path(folder, name)
                for folder, _, names in os.walk(path, followlinks=True)
                for name in names
                if Path(folder, name).is_file()
            )
        else:
            yield path
    for probe in variant.get("probes", {}).values():
        yield from files_of(probe)


def relocated(variant: Json, there: Callable[[str], str]) -> Json:
    """The variant with the paths that its files have on another machine."""
    moved = {key: there(variant[key]) for key in _PATHS if variant.get(key)}
    lists = {key: list(map(there, variant[key])) for key in _PATH_LISTS if key in variant}
    config = {
        key: there(value) if value in variant.get("files", ()) else value
        for key, value in variant.get("config", {}).items()
    }
    probed = {kind: relocated(probe, there) for kind, probe in variant.get("probes", {}).items()}
    moved.update({"cwd": there(variant["cwd"])} if "cwd" in variant else {})
    # An argument that names one of the files by its full path follows it.
    lists.update(
        {"args": [there(word) if word in variant.get("files", ()) else word for word in variant["args"]]}
        if "args" in variant
        else {}
    )
    return {**variant, **moved, **lists, "config": config, "probes": probed}
