"""The public functions. The command line and the magics call the same ones."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .record import store
from .record.errors import Error
from .record.request import make_request
from .record.run import Run

if TYPE_CHECKING:
    import pandas as pd


def profile(model: Any = None, **options: Any) -> Run:
    """Measure a model's latency and the time of each layer, and store the run.

    `model` is a path (OpenVINO IR, ONNX, TensorFlow, TFLite, Paddle), an `openvino.Model`, "hf:owner/repo/file" or
    "demo:NAME". The default is "demo:resnet18".

    Options: device, batch, shapes, data, cut_at, precision, hint, streams, threads, config, env, extensions, files,
    seconds, rounds, timeout, seed, name. `nbprofile run --help` describes them.

    >>> run = profile("model.onnx", device="GPU", batch=8)
    >>> run.layers.nlargest(5, "time_ms")
    """
    from .dispatch.jobs import measure
    from .views.progress import progress_bar

    request = make_request(model, options)
    with progress_bar() as progress:
        return measure(request, progress)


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
