"""Lists a machine's runtimes and devices, and what may disturb a measurement on it; or a model's inputs."""

from __future__ import annotations

import time
from contextlib import closing
from pathlib import Path
from typing import Any

from . import drivers, hardware, runtimes
from .process import Budget, Child
from .protocol import Failure, Json

_TIMEOUT_S = 60
_LOAD_S = 0.3


def _ask(folder: Path, spec: Json, command: str, **arguments: Any) -> Json:
    with closing(Child(folder, spec, Budget(_TIMEOUT_S))) as child:
        try:
            child.ask("start", runtime=spec["runtime"])
            return child.ask(command, **arguments)
        except Failure as failure:
            return {"failure": str(failure)}


def inputs(folder: Path, variant: Json) -> Json:
    return _ask(folder, variant, "ports", variant=variant)


def survey(folder: Path, request: Json) -> Json:
    libraries = {
        **request["libraries"],
        **{name: None for name in runtimes.installed() if name not in request["libraries"]},
    }
    found = {
        runtime: _ask(folder, {"runtime": runtime, "library": library}, "devices")
        for runtime, library in libraries.items()
    }
    meter = hardware.LoadMeter([])
    time.sleep(_LOAD_S if request["with_load"] else 0)
    return {
        "runtimes": found,
        "load_cores": meter.cores(),
        "gpu_problem": drivers.why_no_intel_gpu() if drivers.has_gpu() else None,
        "other_users": hardware.other_users(),
        "cpu_count": len(hardware.usable_cpus()),
    }
