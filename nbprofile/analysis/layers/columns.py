"""The columns of a run's table of layers, each declared once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...record.schema import Record
from ...worker.shared.json_types import JsonView
from ..phrases import number, percent
from ..summary import counted_ms, trains


@dataclass(frozen=True)
class LayerColumn:
    name: str
    heading: str
    meaning: str
    # A value for each kernel.
    compute: Callable[[Record], list[Any]]
    # None leaves it to pandas.
    dtype: type | None = None
    show: Callable[[Any], str] = lambda value: str(value or "–")
    applies: Callable[[Record], bool] = lambda record: True


def _stored(name: str, heading: str, meaning: str, key: str | None = None, **more: Any) -> LayerColumn:
    """The column of a value that kernels hold, by default under the same name."""

    def compute(record: Record) -> list[Any]:
        kernels: Sequence[JsonView] = record["kernels"]
        return [kernel.get(key or name) for kernel in kernels]

    return LayerColumn(name, heading, meaning, compute, **more)


def _shares(record: Record) -> list[float | None]:
    total_ms = counted_ms(record) or math.nan
    return [None if kernel["time_ms"] is None else kernel["time_ms"] / total_ms for kernel in record["kernels"]]


def _sources(record: Record) -> list[list[str]]:
    return [list(kernel["sources"]) for kernel in record["kernels"]]


def _rates(record: Record) -> list[float | None]:
    pairs = ((kernel.get("flops"), kernel["time_ms"]) for kernel in record["kernels"])
    return [flops / (time_ms * 1e6) if flops is not None and time_ms else None for flops, time_ms in pairs]


def _is_script(record: Record) -> bool:
    return record["kind"] == "script"


_COLUMNS = (
    _stored("layer", "Layer", "The model's own name of the main layer that it computes"),
    _stored("op", "Op", "The runtime's name for the operation"),
    _stored("kernel", "Kernel", "The runtime's name for the implementation"),
    _stored("device", "Device", "Where it ran"),
    _stored("precision", "Precision", "What it computed in"),
    _stored("time_ms", "ms", "Its time in one call", dtype=float, show=number),
    _stored("host_ms", "Host, ms", "On a GPU, the host's time in submitting it", dtype=float, show=number),
    LayerColumn("share", "Share", "Its fraction of all the layers' time", _shares, float, percent),
    LayerColumn("sources", "Covers", "The model's layers that it covers or serves", _sources, object, ", ".join),
    _stored("flops", "FLOP", "Its arithmetic", dtype=float, show=number),
    _stored("bytes", "Bytes", "What it reads and writes", dtype=float, show=number),
    LayerColumn("gflops_per_s", "GFLOP/s", "The rate achieved", _rates, float, lambda rate: number(rate or None)),
    _stored("inserted", "Inserted", "Whether the runtime added it, to reorder, convert or copy", dtype=bool, show=str),
    _stored("runtime_name", "Runtime's name", "The runtime's name for this node", key="name"),
    _stored("model", "Model", "In a script, the model that it belongs to", applies=_is_script),
    _stored("calls", "Calls", "In a script, how often it ran", applies=_is_script),
    _stored("phase", "Phase", "In training: forward, backward or optimizer", applies=trains),
)
LAYER_COLUMNS = {column.name: column for column in _COLUMNS}


def layer_columns(record: Record) -> dict[str, LayerColumn]:
    """The columns that this run has, by name."""
    return {name: column for name, column in LAYER_COLUMNS.items() if column.applies(record)}
