"""The public functions. The command line and the magics call the same ones."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .record import store
from .record.comparison import Comparison
from .record.errors import Error
from .record.fileformat import SUFFIX
from .record.request import Request, expand, make_request, single_request
from .record.run import Run

if TYPE_CHECKING:
    import pandas as pd

    from .dispatch.jobs import Measurement

_Result = TypeVar("_Result", Run, Comparison)


def _measure(requests: Sequence[Request]) -> Measurement:
    from .dispatch.jobs import Measurement
    from .views.progress import progress_bar

    measurement = Measurement(requests)
    with progress_bar() as progress:
        measurement.run(progress)
    return measurement


def _saved(measurement: Measurement, result: _Result) -> _Result:
    if measurement.unsaved:
        error = Error(f"{measurement.unsaved} The measurement itself succeeded, and is this error's `result`.")
        error.result = result
        raise error from measurement.unsaved
    return result


def profile(model: Any = None, **options: Any) -> Run:
    """Measure a model's latency and the time of each layer, and store the run.

    `model` is a path (OpenVINO IR, ONNX, TensorFlow, TFLite, Paddle), an `openvino.Model`, "hf:owner/repo/file" or
    "demo:NAME". The default is "demo:resnet18".

    Options: device, runtime, batch, shapes, data, cut_at, precision, hint, streams, threads, config, env, extensions,
    files, seconds, rounds, timeout, seed, name. `nbprofile run --help` describes them.

    >>> run = profile("model.onnx", device="GPU", batch=8)
    >>> run.layers.nlargest(5, "time_ms")
    """
    measurement = _measure([single_request(model, options)])
    (entry,) = measurement.entries
    if "error" in entry:
        raise Error(entry["error"])
    return _saved(measurement, Run(entry))


def sweep(model: Any = None, *, variants: Iterable[Mapping[str, Any]] | None = None, **options: Any) -> Comparison:
    """Measure several variants in turns, store each run, and compare them with the first.

    It takes what `profile` takes. A list for the model, device, runtime, batch, precision, hint, streams or threads
    makes an axis of a grid; so does a list of dicts for shapes, config or env. `variants` names single points.

    >>> sweep("model.onnx", device=["CPU", "GPU"], batch=[1, 8])
    >>> sweep("model.onnx", variants=[{"device": "GPU"}, {"runtime": "onnxruntime"}])
    """
    measurement = _measure(expand(model, options, variants))
    errors = [entry["error"] for entry in measurement.entries if "error" in entry]
    if len(errors) == len(measurement.entries):
        messages = list(dict.fromkeys(errors))
        raise Error(messages[0] if len(messages) == 1 else "\n".join(["Every variant failed.", *messages]))
    return _saved(measurement, Comparison(measurement.entries))


def compare(*runs: Run | Comparison | str | os.PathLike[str] | Iterable[Run | str]) -> Comparison:
    """Compare runs with the first. Each is a Run, a Comparison, an id, a name or a .nbprofile file."""
    references = [item for given in runs for item in (given if isinstance(given, list | tuple) else [given])]
    records, labels = [], []
    for reference in references:
        is_file = isinstance(reference, str | os.PathLike) and str(reference).endswith(SUFFIX)
        for run in reference.runs if isinstance(reference, Comparison) else store.find(reference):
            records.append(run._record)
            labels.append(Path(str(reference)).stem if is_file else run.id)
    if len(records) < 2:
        raise Error(
            "`compare` needs at least two runs. Pass their ids, names or files; `history` lists the stored ones."
        )
    return Comparison(records, labels)


def load(run: str | os.PathLike[str] | Run) -> Run:
    """The stored run with this id, the newest one with this name, or the run in this .nbprofile file."""
    first, *others = store.find(run)
    if others:
        raise Error(f"{run} holds {len(others) + 1} runs. Open it with `compare`.")
    return first


def history() -> pd.DataFrame:
    """The stored runs, newest first: `id`, `name`, the summary's keys and `created`."""
    from .analysis import tables

    return tables.history(store.rows())


def delete(run: str | Run) -> None:
    """Remove the stored run with this id or name."""
    store.delete(run)


def devices(on: str = "local") -> pd.DataFrame:
    """The devices that a machine's runtimes can use: `device`, `name`, `runtimes`, `precisions`, `memory_gb`."""
    from .analysis import tables
    from .dispatch.jobs import list_devices

    make_request(None, {"on": on})
    return tables.devices(list_devices())
