"""Lists a machine's runtimes, devices and load."""

from __future__ import annotations

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import runtimes
from .measure.commands import ListDevices
from .measure.process import run_once
from .protocol import Failure
from .shared.messages import Device, RuntimeDevices, SurveyEvent, SurveyRequest
from .shared.runtime_table import DEFAULT
from .shared.runtimes import runtime_named
from .system import drivers, hardware, nvidia

_TIMEOUT_S = 60
_LOAD_S = 0.3


def _devices(folder: Path, runtime: str, library: str | None) -> RuntimeDevices:
    if runtime_named(runtime).slow_to_import and not nvidia.driver():
        return {"devices": [hardware.cpu_device()]}
    try:
        return run_once(folder, {"runtime": runtime, "library": library}, _TIMEOUT_S, ListDevices())
    except Failure as failure:
        return {"devices": [], "failure": str(failure)}


def _cards(found: Mapping[str, RuntimeDevices]) -> list[Device]:
    """Each GPU, with the remedy where it cannot be used."""
    users = {name: {row["device"] for row in answer["devices"]} for name, answer in found.items()}
    working = nvidia.describe()
    cards = [card for card in drivers.built_in() if not (working and card["device"].startswith("cuda"))] + working
    for card in cards:
        able = [name for name in users if card["device"] in users[name]]
        if not card["device"].startswith("cuda"):
            card["remedy"] = None if able else drivers.why_no_intel_gpu()
            continue
        reasons = [answer["no_cuda"] for name, answer in found.items() if name not in able and answer.get("no_cuda")]
        if reasons or not able:
            usual = "No runtime there drives NVIDIA GPUs: install torch, or onnxruntime-gpu."
            card["remedy"] = drivers.why_no_cuda() or [*reasons, usual][0]
    return cards


def survey(folder: Path, request: SurveyRequest) -> SurveyEvent:
    libraries = {**dict.fromkeys(runtimes.installed_runtimes()), **request["libraries"]}
    with ThreadPoolExecutor() as pool:
        found = dict(zip(libraries, pool.map(lambda name: _devices(folder, name, libraries[name]), libraries)))
    meter = hardware.LoadMeter([])
    time.sleep(_LOAD_S if request["with_load"] else 0)
    return {
        "event": "survey",
        "runtimes": dict(sorted(found.items(), key=lambda item: item[0] != DEFAULT.name)),
        "load_cores": meter.cores(),
        "cards": _cards(found),
        "other_users": hardware.other_users(),
        "cpu_count": len(hardware.usable_cpus()),
    }
