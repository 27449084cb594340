"""Devices' measured peaks, kept for a while so that not every run spends time on them."""

import time
from contextlib import suppress

from ..worker.shared.measurements import Peaks
from . import files

_KEEP_S = 7 * 24 * 3600


def known() -> dict[str, Peaks]:
    """The peaks that are recent enough, by the worker's key for machine, runtime, device and settings."""
    with suppress(TypeError, KeyError):
        stored = files.read_cache("peaks.json")
        return {key: peaks for key, peaks in stored.items() if time.time() - peaks["measured_at"] < _KEEP_S}
    return {}


def remember(key: str, peaks: Peaks) -> None:
    files.write_cache("peaks.json", {**known(), key: {**peaks, "measured_at": time.time()}})
