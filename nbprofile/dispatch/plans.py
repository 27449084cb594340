"""From requests to what a worker and a later collector need to know of each."""

import copy
import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from ..hosts.agent import version_of
from ..hosts.host import Progress
from ..models.data import array_files
from ..models.prepare import Prepared, label_of, prepare
from ..models.sources.probes import PROBED, probes
from ..request.request import Request, is_torch_model
from ..storage import leftovers, privacy
from ..user.errors import Error
from ..worker.shared.json_types import Json
from . import quantizing, tasks
from .inputs import input_fields
from .model_files import digests_of

_Made = TypeVar("_Made")

_PATHS = ("model", "graph", "adapted", "data", "labels")
_PATH_LISTS = ("extensions", "files")


def _resolve_files(config: Mapping[str, str], paths: Sequence[str]) -> dict[str, str]:
    """A value that names one of the run's files becomes its full path, which holds wherever the worker runs."""
    by_name = {os.path.basename(path): path for path in paths}
    full = {value: os.path.abspath(value) for value in config.values() if os.path.abspath(value) in paths}
    return {key: full.get(value) or by_name.get(value, value) for key, value in config.items()}


def _plan(request: Request, model: Prepared | None) -> Json:
    """What is known of a run before it is measured. It is kept with the job, and so holds no private value."""
    options, label = privacy.public_options(request.options), model.label if model else label_of(request.model)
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
        "version_here": None
        if options["on"] == "local" or "runtime" not in options
        else version_of(options["runtime"]),
        "outline": model and model.outline,
    }


class _Planner:
    """Variants share the files that are made for them, wherever they can."""

    def __init__(self, scratch: Path, progress: Progress) -> None:
        self._scratch, self._progress = scratch, progress
        self._made: dict[str, Any] = {}

    def _once(self, key: object, make: Callable[[], _Made]) -> _Made:
        """What has failed for one variant is not tried again for the next."""
        if repr(key) not in self._made:
            try:
                self._made[repr(key)] = make()
            except Error as error:
                self._made[repr(key)] = error
        if isinstance(self._made[repr(key)], Error):
            raise self._made[repr(key)]
        return cast(_Made, self._made[repr(key)])

    def stored(self, options: Json) -> Json:
        """The options, with arrays as files."""
        found = {name: value for name, value in options.items() if name not in ("data", "labels")}
        for name, value in ((name, options[name]) for name in ("data", "labels") if name in options):
            is_path = isinstance(value, str)
            key = (name, value if is_path else id(value))
            found[name] = (
                value if is_path and name == "labels" else self._once(key, partial(array_files.as_file, value, name))
            )
        if "config" in found:
            found["config"] = _resolve_files(found["config"], found.get("files", []))
        return found

    def _converted(self, model: Prepared, variant: Json) -> Prepared:
        """A model of PyTorch as OpenVINO's IR. Tracing builds the shapes in."""
        target = self._scratch / f"{secrets.token_hex(4)}.xml"
        spec: Json = {**variant, "runtime": "torch", "target": str(target), "cut_at": None, "extensions": []}
        tasks.run_here("convert", spec, lambda: self._progress(f"converting {model.label} for OpenVINO", 0))
        fields = {"model": str(target), "format": "converted", "side_files": [target.with_suffix(".bin").name]}
        return replace(model, fields={**fields, "shapes": None, "batch": None})

    def _digests(self, model: Prepared, options: Json) -> dict[str, str]:
        """Of the user's model and data, which may be overwritten later. A folder of images would take too long."""
        paths = [Path(options[name]) for name in ("data", "labels") if os.path.isfile(options.get(name, ""))]
        if os.path.isabs(model.reference or ""):
            paths += files_of({key: model.fields.get(key, ()) for key in ("model", "side_files")})
        return self._once(("digests", paths), lambda: digests_of(paths))

    def variant(self, request: Request, options: Json) -> tuple[Prepared, Json]:
        """The variant has the `notes` and `facts` that are known before it is measured."""
        key: list[object] = [id(request.model), options["on"] == "local", bool({"batch", "shapes"} & set(options))]
        key += map(options.get, ("runtime", "cut_at"))
        model = self._once(key, lambda: prepare(request.model, options, self._scratch))
        own: Json = {"label": model.label, "notes": [], "facts": {}}
        own["file_digests"] = self._digests(model, options) if request.with_layers and "runtime" in options else {}
        if "data" in options:
            fed = [id(request.model), *map(options.get, ("data", "labels", "preprocess", "shapes"))]
            own.update(copy.deepcopy(self._once(fed, lambda: input_fields(model, options, self._progress))))
        if options.get("runtime") == "openvino" and is_torch_model(request.model):
            shaped = [key, *map(options.get, ("batch", "shapes", "data"))]
            model = self._once(shaped, lambda: self._converted(model, {**options, **model.fields, **own}))
        if options.get("precision") == "int8":
            spec: Json = {**options, **model.fields, **own}
            sources = list(files_of({**spec, "graph": None, "adapted": None, "labels": None}))
            made = partial(quantizing.quantized, model, spec, sources, self._scratch, self._progress)
            model, path = self._once([key, sources, *map(spec.get, ("shapes", "normalisation"))], made)
            facts, note = quantizing.outcome(path)
            own["facts"].update(facts)
            own["notes"].append(note)
        elif "runtime" in options and not Path(model.fields["model"]).is_relative_to(self._scratch):
            own["facts"]["model_file"] = model.fields["model"]
        own.update(with_layers=request.with_layers, with_answers=request.with_answers)
        return model, {**options, **model.fields, **own, "probes": probes() if options.get("runtime") in PROBED else {}}


def _planned(planner: _Planner, request: Request) -> tuple[Json, Json | None]:
    options = {name: value for name, value in request.options.items() if name not in ("data", "labels")}
    try:
        options = planner.stored(dict(request.options))
        model, variant = planner.variant(request, options)
    except Error as error:
        message = privacy.concealed(str(error), privacy.replacements(options))
        return {**_plan(replace(request, options=options), None), "error": message}, None
    plan = _plan(replace(request, options=options), model)
    plan.update({key: variant.pop(key) for key in ("notes", "facts", "file_digests")})
    plan["stored_files"] = leftovers.in_store(files_of(variant))
    return plan, {
        **variant,
        "replacements": privacy.replacements(options),
        "public_env": plan["heading"]["options"].get("env"),
    }


def plan_all(requests: Sequence[Request], scratch: Path, progress: Progress) -> list[tuple[Json, Json | None]]:
    """Each request's plan, and its variant for the worker. Where the model cannot be used, the plan has an `error`."""
    planner = _Planner(scratch, progress)
    with leftovers.preparing():
        planned = [_planned(planner, request) for request in requests]
        leftovers.reserve(scratch, [plan for plan, _ in planned])
    return planned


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
