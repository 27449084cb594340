"""NVIDIA GPUs, through NVML. Without its library or a driver there are none."""

from __future__ import annotations

import importlib
import os
from contextlib import suppress
from functools import cache
from typing import Any

from .protocol import Json

_MOST_LINKS = 18
_THROTTLES = {"power": 0x04 | 0x80, "heat": 0x20 | 0x40, "a hardware slowdown": 0x08}


@cache
def _library() -> Any:
    with suppress(Exception):
        library = importlib.import_module("pynvml")
        library.nvmlInit()
        return library
    return None


def _ask(function: str, *arguments: Any) -> Any:
    """None where this card or driver does not tell."""
    with suppress(Exception):
        value = getattr(_library(), f"nvml{function}")(*arguments)
        return value.decode() if isinstance(value, bytes) else value
    return None


def driver() -> str | None:
    version: str | None = _ask("SystemGetDriverVersion")
    return version


def cards() -> dict[str, Any]:
    """The handles of those that this process may use, by the names that CUDA gives them."""
    handles = [_ask("DeviceGetHandleByIndex", index) for index in range(_ask("DeviceGetCount") or 0)]
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        known, handles = handles, []
        for word in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
            by_id = [card for card in known if word and (_ask("DeviceGetUUID", card) or "").startswith(word)]
            found = known[int(word) : int(word) + 1] if word.isdigit() else by_id
            # CUDA ignores all that follows a word that it does not know.
            if not found:
                break
            handles.append(found[0])
    return {f"cuda:{index}": card for index, card in enumerate(handles) if card is not None}


def _address(info: Any) -> Any:
    return info and (info.domain, info.bus, info.device)


def _links(card: Any, by_address: dict[Any, str]) -> list[str]:
    active = [link for link in range(_MOST_LINKS) if _ask("DeviceGetNvLinkState", card, link)]
    ends = [by_address.get(_address(_ask("DeviceGetNvLinkRemotePciInfo", card, link))) for link in active]
    return [end or "a switch or another GPU" for end in ends]


def describe() -> list[Json]:
    """`nvlink` holds the far end of each active link."""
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
