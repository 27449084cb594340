"""The values that a model is fed: the user's data, or seeded stand-ins that are valid for it."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import arrays, shapes
from .protocol import Failure, Json, note
from .shapes import Port

Array = np.ndarray[Any, Any]

_LOOKUPS = {"Gather", "GatherBlockQuantized", "EmbeddingBagPackedSum", "EmbeddingBagPacked", "embedding"}
_LOOKUPS |= {"GatherV2", "ResourceGather"}
_PASS_VALUES = {"Cast", "Convert", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Transpose", "Slice"}
_PASS_VALUES |= {"ExpandDims"}
_CHUNK = 1 << 20


def _table_rows(graph: Json, name: str) -> list[int]:
    """The sizes of the embedding tables that the input `name`, or a part of it, indexes."""
    readers = defaultdict(list)
    for node in graph["nodes"]:
        for tensor in node["inputs"]:
            readers[tensor].append(node)
    sizes: list[int] = []
    waiting = [name]
    while waiting:
        tensor = waiting.pop()
        for node in readers.pop(tensor, ()):
            if node["op"] in _LOOKUPS and node["inputs"][1] == tensor:
                dims = graph["tensors"].get(node["inputs"][0], (None, None))[1]
                axis = node.get("attributes", {}).get("axis", 0)
                sizes += [dims[axis]] if dims and -len(dims) <= axis < len(dims) else []
            elif node["op"] in _PASS_VALUES and node["inputs"][0] == tensor:
                waiting += node["outputs"]
    return sizes


def _random(shape: list[int], dtype: np.dtype[Any], scale: int, seed: list[int]) -> Array:
    # RandomState gives the same values in every numpy version, and a larger batch starts with those of a smaller one.
    generator, values = np.random.RandomState(seed), np.empty(math.prod(shape), dtype)
    for start in range(0, values.size, _CHUNK):
        part = values[start : start + _CHUNK]
        part[:] = generator.random_sample(part.size) * scale
    return values.reshape(shape)


def _stand_in(port: Port, plan: shapes.Plan, rows: int | None, seed: list[int]) -> tuple[Array, str | None]:
    """Values for an input, and what they assume, if anything."""
    name, shape, dtype = port.name.lower(), plan.shapes[port.name], port.dtype
    if "padding_mask" in name:
        return np.zeros(shape, dtype), "all zeros"
    if "mask" in name:
        return np.ones(shape, dtype), "all ones"
    if dtype.kind == "f" and rows is None:
        return _random(shape, dtype, 1, seed), None
    if re.search(r"type|segment|beam", name) or dtype.kind == "b":
        return np.zeros(shape, dtype), "all zeros"
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (rows or shape[-1]), shape).astype(dtype, order="C"), "0, 1, 2, …"
    if re.search(r"len(gth)?s?(\b|_)", name) and plan.sequence and rows is None:
        return np.full(shape, plan.sequence, dtype), f"equal to {plan.sequence}"
    if rows is None and dtype.itemsize == 1:
        return _random(shape, dtype, np.iinfo(dtype).max + 1, seed), None
    if rows is None and not re.search(r"ids?(\b|_)|token", name):
        return np.ones(shape, dtype), "all ones"
    # Where no table is found, every vocabulary has the first few ids.
    limit = min(rows or 32, np.iinfo(dtype).max if dtype.kind in "iu" else 2048)
    return np.floor(_random(shape, np.dtype(float), limit, seed)).astype(dtype), f"random ids below {limit}"


def load_data(path: str | None) -> Any:
    """An array, or arrays by name, on disk."""
    return None if path is None else arrays.open_arrays(path)


def _check_data(port: Port, values: Array, rows: int | None) -> None:
    if port.dtype.kind in "iu" and values.dtype.kind == "f" and not np.array_equal(values, np.round(values)):
        raise Failure(f"{port.name} takes {port.dtype}, but its data holds fractions. Pass whole numbers.")
    if rows is not None:
        low, high, reason = -rows, rows - 1, f"its embedding table has {rows} rows"
    elif port.dtype.kind in "iu":
        low, high, reason = np.iinfo(port.dtype).min, np.iinfo(port.dtype).max, f"it takes {port.dtype}"
    else:
        return
    if values.min() < low or values.max() > high:
        raise Failure(
            f"The data for {port.name} runs from {values.min()} to {values.max()}, but {reason}. "
            "Pass data that was prepared for this model."
        )


class Feed:
    """The inputs of one variant."""

    def __init__(self, ports: Sequence[Port], variant: Json, graph: Json | None) -> None:
        for port in ports:
            if port.dtype.kind not in "fiub":
                raise Failure(f"The input {port.name} takes no numbers. Export the model without its text handling.")
        self._ports = ports
        data = load_data(variant.get("data"))
        self._data = shapes.by_port({variant["data_for"]: data} if "data_for" in variant else data, ports, "data")
        self._normalisation = {
            key: np.array(value, np.float32) for key, value in variant.get("normalisation", {}).items()
        }
        plan = shapes.plan(ports, variant, {name: values.shape for name, values in self._data.items()})
        self.shapes, self.batch = plan.shapes, plan.batch
        self.varies = bool(self._data)
        self.samples = max(map(len, self._data.values()), default=0)
        # How many samples a call takes. Where they have an axis more than the input, each is a whole input.
        self.per_call = max(map(self._per_call, self._data), default=1)
        self._stand_ins: dict[str, Array] = {}
        self._assumed = list(plan.assumed)
        for position, port in enumerate(ports):
            tables = _table_rows(graph, port.name) if graph else []
            if port.name in self._data:
                # Only whole numbers can be out of range. Every round reads the same data.
                if (tables or port.dtype.kind in "iu") and variant.get("first", True) and not self._normalisation:
                    for piece in arrays.pieces(self._data[port.name]):
                        _check_data(port, piece, max(tables, default=None))
            else:
                values, assumption = _stand_in(port, plan, min(tables, default=None), [variant["seed"], position])
                self._stand_ins[port.name] = np.asarray(values)
                self._assumed += [f"{port.name} {assumption}"] if assumption else []

    def _per_call(self, name: str) -> int:
        return 1 if len(self._data[name].shape) > len(self.shapes[name]) else self.shapes[name][0]

    def values(self, number: int) -> dict[str, Array]:
        """The batch of that number. The data repeats when it runs out."""
        return self.of_samples(np.arange(number * self.per_call, (number + 1) * self.per_call))

    def of_samples(self, numbers: Array) -> dict[str, Array]:
        values = dict(self._stand_ins)
        for port in (port for port in self._ports if port.name in self._data):
            samples = self._data[port.name]
            picked = samples[numbers[: self._per_call(port.name)] % len(samples)]
            if self._normalisation:
                picked = (picked.astype(np.float32) - self._normalisation.get("mean", 0)) / self._normalisation.get(
                    "scale", 1
                )
                if port.dtype.kind in "iu":
                    picked = np.rint(picked).clip(np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
            values[port.name] = np.array(picked, port.dtype, order="C").reshape(self.shapes[port.name])
        return {port.name: values[port.name] for port in self._ports}

    def describe(self) -> dict[str, str]:
        return {port.name: f"{port.dtype}{self.shapes[port.name]}" for port in self._ports}

    def notes(self) -> list[Json]:
        if not self._assumed:
            return []
        return [
            note("assumed_inputs", f"Assumed: {', '.join(self._assumed)}. Pass `shapes` or `data` to use your own.")
        ]
