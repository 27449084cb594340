"""NVIDIA GPUs, through NVML. Without its library or a driver there are none."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import Any

from ..shared.json_types import Json
from ..shared.messages import Device

_MOST_LINKS = 18
_EXCLUSIVE_PROCESS = 3
_AMPERE = 8
_THROTTLES = {"power": 0x04 | 0x80, "heat": 0x20 | 0x40, "a hardware slowdown": 0x08}


@cache
def _library() -> Any:
    with suppress(Exception):
        library = importlib.import_module("pynvml")
        library.nvmlInit()
        return library
    return None


def _ask(function: str, *arguments: Any) -> Any:
    """The result of one of NVML's functions, or None where this card or driver does not tell."""
    with suppress(Exception):
        value = getattr(_library(), f"nvml{function}")(*arguments)
        return value.decode() if isinstance(value, bytes) else value
    return None


def driver() -> str | None:
    version: str | None = _ask("SystemGetDriverVersion")
    return version


def _visible(word: str, known: Sequence[Any]) -> Any:
    """The card that an entry of CUDA_VISIBLE_DEVICES names: by its number, the start of its UUID, or a MIG slice's."""
    if word.isdigit():
        return known[int(word)] if int(word) < len(known) else None
    if word.startswith("MIG-"):
        return _ask("DeviceGetHandleByUUID", word)
    found = [card for card in known if word and (_ask("DeviceGetUUID", card) or "").startswith(word)]
    return found[0] if len(found) == 1 else None


def cards(env: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The handles of those that this process may use, by the names that CUDA gives them.

    `env` holds the variables that a child process gets besides ours, and gives that process's view instead.
    """
    handles = [_ask("DeviceGetHandleByIndex", index) for index in range(_ask("DeviceGetCount") or 0)]
    visible = {**os.environ, **(env or {})}.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        named = [_visible(word.strip(), handles) for word in visible.split(",")]
        # CUDA ignores all that follows an entry that it does not know.
        handles = list(takewhile(lambda card: card is not None, named))
    return {f"cuda:{index}": card for index, card in enumerate(handles) if card is not None}


def _named(device: str, env: Mapping[str, str] | None = None) -> list[Any]:
    """The handles of a device such as "cuda", "cuda:1" or "cuda:0,1". Other kinds of device have none."""
    if not device.lower().startswith("cuda"):
        return []
    names = [f"cuda:{int(number)}" for number in re.findall(r"\d+", device) or ["0"]]
    return [card for name, card in cards(env).items() if name in names]


def is_exclusive(device: str, env: Mapping[str, str] | None = None) -> bool:
    """Whether a GPU of `device` admits only one process at a time."""
    return any(_ask("DeviceGetComputeMode", card) == _EXCLUSIVE_PROCESS for card in _named(device, env))


def card_name(device: str) -> str | None:
    return next((_ask("DeviceGetName", card) for card in _named(device)), None)


def has_tf32(device: str) -> bool | None:
    """Whether its tensor cores can compute FP32 products in TF32, as they can since Ampere. None if unknown."""
    capability = next((_ask("DeviceGetCudaComputeCapability", card) for card in _named(device)), None)
    return None if capability is None else bool(capability[0] >= _AMPERE)


def _address(info: Any) -> Any:
    return info and (info.domain, info.bus, info.device)


def _links(card: Any, by_address: dict[Any, str]) -> list[str]:
    active = [link for link in range(_MOST_LINKS) if _ask("DeviceGetNvLinkState", card, link)]
    ends = [by_address.get(_address(_ask("DeviceGetNvLinkRemotePciInfo", card, link))) for link in active]
    return [end or "a switch or another GPU" for end in ends]


def describe() -> list[Device]:
    """The GPUs that this process may use."""
    by_address = {_address(_ask("DeviceGetPciInfo", card)): name for name, card in cards().items()}
    by_address.pop(None, None)
    return [
        {
            "device": name,
            "name": _ask("DeviceGetName", card) or "NVIDIA GPU",
            "memory_gb": (memory := _ask("DeviceGetMemoryInfo", card)) and round(memory.total / 2**30, 1),
            "driver": driver(),
            "nvlink": _links(card, by_address),
        }
        for name, card in cards().items()
    ]


class Sensor:
    def __init__(self, device: str, card: Any) -> None:
        self.device, self._card = device, card

    def energy_j(self) -> float | None:
        millijoules: int | None = _ask("DeviceGetTotalEnergyConsumption", self._card)
        return None if millijoules is None else millijoules / 1e3

    def power_w(self) -> float | None:
        milliwatts: int | None = _ask("DeviceGetPowerUsage", self._card)
        return None if milliwatts is None else milliwatts / 1e3

    def read(self) -> Json:
        busy, memory = _ask("DeviceGetUtilizationRates", self._card), _ask("DeviceGetMemoryInfo", self._card)
        reasons = _ask("DeviceGetCurrentClocksThrottleReasons", self._card) or 0
        return {
            "utilization": busy and busy.gpu / 100,
            "memory_mb": memory and memory.used / 2**20,
            # 1 is the multiprocessors' clock, and 0 the die's sensor.
            "clock_mhz": _ask("DeviceGetClockInfo", self._card, 1),
            "temperature_c": _ask("DeviceGetTemperature", self._card, 0),
            "power_w": self.power_w(),
            "throttled_by": next((cause for cause, bits in _THROTTLES.items() if reasons & bits), None),
        }
