"""Loads a module that was handed to us, a .pt2 file or a demo, and finds its inputs."""

from __future__ import annotations

import inspect
import os
import re
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ...inputs import Feed, load_data
from ...protocol import Failure, Json
from ...shapes import Port
from ...unpickling import Unpickler
from .. import attempt
from . import exported
from .twin import Twin

_WHOLE_NUMBERS = re.compile(r"(^|_)(ids?|tokens?|ind(ex|ices)|lengths?|labels?|positions?)$|attention_mask")


class Source(NamedTuple):
    module: torch.nn.Module
    ports: list[Port]
    # Calls a module with the inputs by name.
    call: Callable[[Any, Mapping[str, torch.Tensor]], Any]
    # Enough of a graph to tell which table an input indexes.
    lookups: Json | None


def _by_keyword(module: Any, inputs: Mapping[str, torch.Tensor]) -> Any:
    return module(**inputs)


def _by_position(module: Any, inputs: Mapping[str, torch.Tensor]) -> Any:
    return module(*inputs.values())


def _unpickled(variant: Json) -> torch.nn.Module:
    sys.path += [folder for folder in variant["import_from"] if folder not in sys.path]
    pickling = types.SimpleNamespace(Unpickler=Unpickler, __name__="pickle")
    remedy = "Install what it imports on that machine, or save it with torch.export.save and pass the .pt2 file"
    with attempt(f"rebuild {variant['label']}", remedy):
        return torch.load(variant["model"], map_location="cpu", pickle_module=pickling, weights_only=False)


def _of_module(module: torch.nn.Module, variant: Json) -> Source:
    """A module declares no inputs. They are the arguments of `forward` that have no default, or that the user names."""
    shapes, data = variant.get("shapes"), load_data(variant.get("data"))
    data = {variant["data_for"]: data} if "data_for" in variant else data
    parameters = inspect.signature(getattr(module, "_orig_mod", module).forward).parameters.values()
    plain = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    named = [name for given in (shapes, data) if isinstance(given, Mapping) for name in given]
    names = [each.name for each in plain if each.default is each.empty or each.name in named]
    if len(plain) < len(parameters):
        names += [name for name in dict.fromkeys(named) if name not in names]
    names = names or [plain[0].name if plain else "input"]
    unknown = [name for name in named if name not in names]
    if unknown:
        known = ", ".join(each.name for each in plain)
        raise Failure(f'"{unknown[0]}" is no argument of {variant["label"]}.forward. Name some of: {known}.')

    def own(given: Any, name: str) -> Any:
        return given.get(name) if isinstance(given, Mapping) else given if len(names) == 1 else None

    first = next((layer for layer in module.modules() if list(layer.parameters(recurse=False))), None)
    table = next((layer for layer in module.modules() if isinstance(layer, torch.nn.Embedding)), None)
    ports = []
    for name in names:
        dims, samples = own(shapes, name), own(data, name)
        looked_up = table is not None and first is table and name == names[0] and len(dims or ()) <= 2
        whole = (
            samples.dtype.kind in "iu" and table is not None and "data_for" not in variant
            if samples is not None
            else looked_up
        )
        kind = "bool" if samples is not None and samples.dtype.kind == "b" else "int64" if whole else "float32"
        ports.append(Port(name, dims, np.dtype("int64" if _WHOLE_NUMBERS.search(name) and kind != "bool" else kind)))
    lookups = None
    if table is not None and ports[0].dtype.kind == "i":
        node = {"op": "Gather", "inputs": ["\0table", ports[0].name], "outputs": []}
        lookups = {"nodes": [node], "tensors": {"\0table": [4, [table.num_embeddings]]}}
    by_position = any(each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY) for each in parameters)
    return Source(module, ports, _by_position if by_position else _by_keyword, lookups)


def read(variant: Json, place: torch.device) -> Source:
    for library in variant.get("extensions", []):
        with attempt(f"load the extension {os.path.basename(library)}", "Build it against this version of PyTorch"):
            torch.ops.load_library(library)
    if variant["format"] == "module":
        return _of_module(_unpickled(variant), variant)
    if variant["format"] == "pt2":
        return Source(*exported.load(variant, place))
    twin = Twin(variant["model"])
    ports = [Port(port["name"], port["dims"], np.dtype(port["dtype"])) for port in twin.described["ports"]]
    return Source(twin, ports, _by_keyword, twin.described)


def feed(source: Source, variant: Json) -> Feed:
    if variant["format"] == "module" and all(port.dims for port in source.ports):
        # Its shapes stand for what another model declares, so `batch` may change them.
        variant = {**variant, "shapes": None}
    return Feed(source.ports, variant, source.lookups)


def as_tensors(values: Mapping[str, Any], module: torch.nn.Module, place: torch.device) -> dict[str, torch.Tensor]:
    """Floats take the type of the module's weights."""
    kind = next((weight.dtype for weight in module.parameters() if weight.is_floating_point()), None)
    return {
        name: torch.tensor(array, device=place, dtype=kind if array.dtype.kind == "f" else None)
        for name, array in values.items()
    }
