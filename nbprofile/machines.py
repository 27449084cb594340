"""The machines that `on=` can name."""

from __future__ import annotations

import os as _os
from collections.abc import Sequence as _Sequence
from typing import TYPE_CHECKING as _TYPE_CHECKING

from .dispatch import inspection as _inspection
from .dispatch import machines as _machines
from .hosts import registry as _registry
from .user import console as _console
from .views.progress import progress_bar as _progress_bar

if _TYPE_CHECKING:
    import pandas as pd

__all__ = ["add", "check", "list", "nodes", "remove"]


def add(
    name: str,
    target: str,
    *,
    key: str | _os.PathLike[str] | None = None,
    jump: str | None = None,
    python: str | None = None,
    own_runtime: bool = False,
    dir: str | None = None,
    setup: str | _Sequence[str] | None = None,
    fingerprint: str | _Sequence[str] | None = None,
    no_cache: bool = False,
    cache_gb: float | None = None,
    scheduler: str | None = None,
    queue: str | None = None,
    account: str | None = None,
    walltime: str | None = None,
    cores: int | None = None,
    gpus: int | None = None,
    scheduler_options: str | _Sequence[str] | None = None,
    replace: bool = False,
) -> pd.DataFrame:
    """Register "user@host[:port]", an ssh alias, or "local" on a login node; set it up, and return its `check`.

    If a step fails, that is an error, and the machine stays in the list as `failed`. Changing the settings of
    one that has worked takes `replace`. `nbprofile machine add --help` describes the settings.
    """
    from .analysis import tables

    login = {"key": key, "jump": jump, "fingerprint": fingerprint, "python": python, "setup": setup}
    files = {"dir": dir, "own_runtime": own_runtime, "cache": not no_cache, "cache_gb": cache_gb}
    batch = {"scheduler": scheduler and scheduler.lower(), "scheduler_options": scheduler_options, "queue": queue}
    limits = {"account": account, "walltime": walltime, "cores": cores, "gpus": gpus}
    machine = _registry.make(name, target, {**login, **files, **batch, **limits})
    with _progress_bar() as progress:
        return tables.of_tuples(_machines.add(machine, progress, replace))


def list() -> pd.DataFrame:
    """The machines that were added, with their last known `state`. It connects to none."""
    from .analysis import tables

    return tables.machines(_machines.rows())


def check(name: str) -> pd.DataFrame:
    """Connect and set up if need be. A row per step: `step`, `status`, `detail` and `remedy`."""
    from .analysis import tables

    with _progress_bar() as progress:
        return tables.of_tuples(_inspection.check(_registry.resolve(name), progress))


def nodes(name: str) -> pd.DataFrame:
    """A cluster's node types: `node_type`, `nodes`, `free`, `cores`, `memory_gb`, `gpus` and `properties`."""
    from .analysis import tables

    return tables.node_types(_machines.nodes(name))


def remove(name: str) -> None:
    """Delete all that nbprofile put on a machine, and forget it. A warning tells of anything that had to stay."""
    left = _machines.remove(name)
    if left:
        _console.warn(left)
