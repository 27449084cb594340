"""What differs between runs besides their speed: options, environments and outputs."""

import itertools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...record.schema import Record
from ...storage import privacy
from ...worker.shared.json_types import JsonView
from ..advice.rules import other_load

_BARE = ("runtime", "device", "on", "precision", "hint", "mode")
_WORDED = ("batch", "streams", "requests", "threads", "shapes", "cut_at", "data", "seed", "args")
_NOTABLE_LOAD = 0.25


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}{_text(shape)}" for name, shape in value.items())
    if isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    return os.path.basename(value) if isinstance(value, str) else str(value)


def _distinct(names: list[str], paths: list[str]) -> list[str]:
    """The names or, where different paths have the same one, the paths."""
    if len(set(names)) < len(set(paths)):
        names = paths
    # Leading folders that all have in common say nothing.
    folders = zip(*(name.split("/")[:-1] for name in names), strict=False)
    shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, folders)))
    return [name.split("/", shared)[-1] for name in names]


def _model_names(records: Sequence[Record]) -> list[str]:
    names = [record["settings"]["model"] or "" for record in records]
    if any("imported" in record for record in records):
        return [os.path.basename(name) for name in names]
    return _distinct(names, [record.get("reference") or name for record, name in zip(records, names, strict=True)])


def _with_file_names(records: Sequence[Record], fallbacks: Sequence[str | None]) -> list[str | None]:
    imported = [record for record in records if "imported" in record]
    names = iter(_distinct([record["name"] for record in imported], [r["imported"]["path"] for r in imported]))
    return [next(names) if "imported" in record else given for record, given in zip(records, fallbacks, strict=True)]


def _device_used(asked: str, used: Sequence[str]) -> str:
    """The name that the user gave, unless that leaves the device open or another one ran."""
    first_choice = re.split("[.:,]", asked.removeprefix("HETERO:"))[0].upper()
    if not used or any(device.upper().startswith(first_choice) for device in used):
        return asked
    return f"{'+'.join(used)} (for {asked})"


def _in_effect(record: Record) -> dict[str, Any]:
    """The options that a runtime may replace or ignore, each as it ran. None for one that had no effect."""
    options, environment = record["options"], record["environment"]
    ran = {**record["settings"], "requests": environment.get("requests")}
    ignored = " ".join(note["message"] for note in record["notes"] if note["kind"] == "ignored_option")
    found: dict[str, Any] = {"hint": "latency"} if "`hint`" in ignored else {}
    for key in options.keys() & {"precision", "streams", "threads", "requests"}:
        found[key] = ran[key] or (None if f"`{key}`" in ignored else f"{options[key]} (asked for)")
    # A quantized model keeps its rounded weights and outputs, whichever arithmetic runs it.
    if options.get("precision") == "int8" and ran["precision"] not in ("int8", None):
        found["precision"] = f"{ran['precision']} (of the INT8 model)"
    if isinstance(options.get("device"), str):
        found["device"] = _device_used(options["device"], environment.get("execution_devices", ()))
    return found


def _facets(record: Record, as_ran: bool) -> dict[str, str]:
    """A few words for each setting, as it was asked for or as it ran."""
    options, settings = record["options"], record["settings"]
    values = {
        "hint": None if "imported" in record else "latency",
        # A script that failed is known by its lack of a runtime.
        "mode": None if "imported" in record or record.get("script") or "runtime" not in options else "infer",
        "on": settings["machine"],
        **{key: settings[key] for key in ("runtime", "device")},
        **options,
    }
    if settings["batch"] and "shapes" not in options:
        values["batch"] = settings["batch"]
    if as_ran and "error" not in record and "imported" not in record:
        values.update(_in_effect(record))
    facets = {key: str(values[key]) for key in _BARE if values.get(key)}
    facets.update({key: f"{key} {_text(values[key])}" for key in _WORDED if values.get(key) is not None})
    for option in ("config", "env", "preprocess"):
        facets.update({f"{option} {key}": f"{key}={value}" for key, value in options.get(option, {}).items()})
    return facets


def _all_facets(records: Sequence[Record], as_ran: bool) -> list[dict[str, str]]:
    named = zip(_model_names(records), records, strict=True)
    facets = [{"model": name, **_facets(record, as_ran)} for name, record in named]
    # A variant that failed never learnt its batch, which is no difference.
    usual_batch = next(
        (
            facet["batch"]
            for facet, record in zip(facets, records, strict=True)
            if "batch" in facet and "batch" not in record["options"]
        ),
        None,
    )
    for facet, record in zip(facets, records, strict=True):
        if "error" in record and usual_batch:
            facet.setdefault("batch", usual_batch)
    return facets


def labels(records: Sequence[Record], fallbacks: Sequence[str | None]) -> list[str]:
    """A short, unique label for each run: the names that the user gave, or the options that differ, as they ran."""
    names = [record["name"] for record in records]
    if len(set(names)) == len(names) and all(record.get("named") for record in records):
        return names
    asked, facets = _all_facets(records, as_ran=False), _all_facets(records, as_ran=True)
    keys = [key for key in dict.fromkeys(k for f in asked for k in f) if len({f.get(key) for f in asked}) > 1]
    if any("imported" in record for record in records):
        # What a file does not tell is no difference.
        keys = [key for key in keys if all(facet.get(key) for facet in facets)]
        fallbacks = _with_file_names(records, fallbacks)
    if "precision" in keys:
        for facet, record in zip(facets, records, strict=True):
            facet.setdefault("precision", record["settings"]["precision"] or "default")
    found = [", ".join(facet[key] for key in keys if key in facet) or ("default" if keys else "") for facet in facets]
    if len(set(found)) < len(found) or not keys:
        extras = [
            record["name"] if record.get("named") else extra for record, extra in zip(records, fallbacks, strict=True)
        ]
        found = [", ".join(filter(None, pair)) or "run" for pair in zip(found, extras, strict=True)]
    totals, seen = Counter(found), Counter[str]()
    for index, label in enumerate(found):
        seen[label] += 1
        found[index] = label if totals[label] == 1 else f"{label} #{seen[label]}"
    return found


def transfers(record: Record) -> str | None:
    """Whether a GPU run's latency covers copying inputs and outputs: "included" or "excluded". None for other runs."""
    environment = record["environment"]
    if record.get("script") or "imported" in record or set(environment.get("execution_devices", ())) <= {"CPU"}:
        return None
    return "included" if environment.get("includes_transfers", record["settings"]["runtime"] != "torch") else "excluded"


def _circumstances(record: Record) -> dict[str, Any]:
    environment, settings = record["environment"], record["settings"]
    return {
        **{key: environment.get(key) for key in ("hostname", "cpu", "cpu_count", "os", "device_name")},
        f"{settings['runtime']} version": environment.get("runtime_version"),
        **{key: settings[key] for key in ("batch", "streams", "threads", "precision")},
        "inputs": " ".join(environment.get("inputs", {}).values()) or None,
        "transfers": transfers(record),
    }


def _option_difference(key: str, base: Any, other: Any) -> str:
    if privacy.without_marks(base) == privacy.without_marks(other):
        return f"{key}: the private values differ, or the runs are from different stores"
    return f"{key}: {json.dumps(other)} against {json.dumps(base)}"


def environment(base: Record, other: Record) -> list[str]:
    """What differs without being the point of the comparison, as "threads: 2 against 4"."""
    first, second = _circumstances(base), _circumstances(other)
    asked = {
        key for key in {*base["options"], *other["options"]} if base["options"].get(key) != other["options"].get(key)
    }
    together = bool({m.get("company") for m in base["rounds"]} & {m.get("company") for m in other["rounds"]} - {None})
    intended = set()
    if together:
        intended = asked | ({"inputs"} if asked & {"batch", "shapes", "data"} else set())
        intended |= {"device_name"} if asked & {"device", "runtime"} else set()
        intended |= {"streams", "threads"} if asked & {"hint", "streams"} else set()
        intended |= {"batch"} if asked & {"device", "shapes"} else set()
        intended |= {"transfers"} if "config" in asked else set()
    found = [
        f"{key.replace('_', ' ')}: {second[key]} against {first[key]}"
        for key in first
        if key not in intended and None not in (first[key], second.get(key)) and first[key] != second[key]
    ]
    if not together and "imported" not in base and "imported" not in other:
        found += [
            _option_difference(key, base["options"].get(key), other["options"].get(key))
            for key in sorted(asked & {"config", "env", "hint"})
        ]
    first_load, second_load = other_load(base), other_load(other)
    if first_load is not None and second_load is not None and abs(first_load - second_load) >= _NOTABLE_LOAD:
        found.append(f"other load: {second_load:.1f} cores against {first_load:.1f}")
    return found


def _distance(base: JsonView, other: JsonView) -> float:
    if base["size"] == other["size"] and base["sketch"] is None:
        return math.nan
    if base["size"] != other["size"] or len(base["sketch"]) != len(other["sketch"] or ()):
        return math.inf
    apart = float(np.linalg.norm(np.subtract(base["sketch"], other["sketch"] or [])))
    return apart and apart / (float(np.linalg.norm(base["sketch"])) or math.ulp(apart))


def output_error(base: Record, other: Record) -> float:
    """The distance of the outputs from the baseline's, relative to their size, for the output where it is largest.

    NaN where the inputs differed. Infinite where the outputs differ in size, or only the baseline's are finite.
    """
    for first in base.get("fingerprints", ()):
        for second in other.get("fingerprints", ()):
            if first["inputs"] == second["inputs"] and first["outputs"]:
                if len(first["outputs"]) != len(second["outputs"]):
                    return math.inf
                named = {output["name"]: output for output in second["outputs"]}
                by_name = all(output["name"] in named for output in first["outputs"])
                twins = [named[output["name"]] for output in first["outputs"]] if by_name else second["outputs"]
                distances = [d for d in map(_distance, first["outputs"], twins) if not math.isnan(d)]
                return max(distances, default=math.nan)
    return math.nan
