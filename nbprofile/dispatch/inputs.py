"""From a run's `data`, `labels` and `preprocess` to files that a worker can stream."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.phrases import count, listing
from ..hosts.host import Progress
from ..models import data, labels
from ..models.prepare import Prepared
from ..record.errors import Error
from . import errands

Json = dict[str, Any]


def ports_of(model: Prepared, options: Mapping[str, Any]) -> list[Json]:
    """Each input's `name`, `dims` and `dtype`."""
    if model.fields.get("graph"):
        return list(json.loads(Path(model.fields["graph"]).read_bytes())["ports"])
    runtime = "torch" if model.fields["format"] in ("module", "pt2", "twin") else "openvino"
    given = {key: options[key] for key in ("extensions", "env", "shapes") if key in options}
    variant = {**given, **model.fields, "label": model.label, "runtime": runtime}
    return list(errands.run_here("ports", variant, lambda: None)["ports"])


def _image_port(model: Prepared, options: Mapping[str, Any]) -> Json:
    shapes, ports = options.get("shapes"), ports_of(model, options)
    for port in ports:
        port["dims"] = (shapes.get(port["name"]) if isinstance(shapes, Mapping) else shapes) or port["dims"]
    images = [port for port in ports if len(port["dims"] or ()) == 4] if len(ports) > 1 else ports
    if len(images) != 1:
        raise Error(
            f"{len(images)} inputs of {model.label} look like an image, and one must. Pass arrays by name as `data`."
        )
    return images[0]


def _of_images(model: Prepared, options: Mapping[str, Any], progress: Progress) -> tuple[Json, list[str], list[str]]:
    """The fields, all images' names, and the unreadable ones."""
    from ..models import images

    port, preprocess = _image_port(model, options), options.get("preprocess", {})
    frame = images.frame_of(port["name"], port["dims"], preprocess.get("layout"))
    normalisation = images.normalisation(frame, preprocess)
    if normalisation and port["dtype"] == "uint8":
        raise Error(
            f"{port['name']} takes {port['dtype']}, so the model scales pixels itself. Leave mean and scale out."
        )
    packed = images.pack(Path(options["data"]), frame, preprocess, progress)
    fields: Json = {
        "data": packed.path,
        "data_for": port["name"],
        "normalisation": normalisation,
        "notes": [],
        "facts": {},
    }
    if not preprocess and "float" in port["dtype"]:
        message = (
            "Assumed: the model takes pixels as RGB from 0 to 255. If it was trained on others, pass `preprocess`."
        )
        fields["notes"].append({"kind": "assumed_inputs", "message": message})
    if packed.unreadable:
        total = count(len(packed.names) + len(packed.unreadable), "image")
        message = (
            f"Left out as unreadable: {len(packed.unreadable):,} of {total} ({listing(packed.unreadable, 5)}). "
            '`environment["unreadable_images"]` names them all.'
        )
        fields["notes"].append({"kind": "unreadable_images", "message": message})
        fields["facts"]["unreadable_images"] = packed.unreadable
    return fields, sorted([*packed.names, *packed.unreadable]), packed.unreadable


def _labels(given: str, source: Path, names: list[str] | None, unreadable: list[str]) -> labels.Labels:
    """Only the worker can tell which arrays hold samples. It checks that the labels are as many."""
    errors = []
    for samples in [len(names)] if names else data.lengths(source):
        try:
            return labels.read(given, source, names, unreadable, samples)
        except Error as error:
            errors.append(error)
    raise errors[0]


def input_fields(model: Prepared, options: Mapping[str, Any], progress: Progress) -> Json:
    """The worker's fields, with `notes` and `facts` for the run's record."""
    fields: Json = {"notes": [], "facts": {}}
    source, names, unreadable = Path(options["data"]), None, list[str]()
    if data.is_images(source):
        fields, names, unreadable = _of_images(model, options, progress)
    elif "preprocess" in options:
        raise Error("`preprocess` is for images, and `data` holds arrays. Prepare those yourself, and leave it out.")
    if "labels" in options:
        found = _labels(options["labels"], source, names, unreadable)
        fields.update(
            labels=data.as_file(np.array(found.numbers, np.int64)), class_count=found.classes and len(found.classes)
        )
        if found.classes:
            fields["facts"]["classes"] = found.classes
    return fields
