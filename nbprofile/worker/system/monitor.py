"""Samples the machine's sensors from the supervisor while a job runs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import cast

from ..shared.measurements import Reading
from ..shared.messages import Emit
from . import sensors

_LEAST_PAUSE_S = 0.25
# The pause grows with the job, so that a day's script has some thousand samples.
_PAUSE_SHARE = 1 / 200


class Monitor:
    def __init__(self, emit: Emit) -> None:
        self._emit, self._sensors, self._started = emit, sensors.find(), time.monotonic()
        self._ended, self._thread = threading.Event(), threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Monitor:
        self.sample()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._ended.wait(max(_LEAST_PAUSE_S, (time.monotonic() - self._started) * _PAUSE_SHARE)):
            self.sample()

    def sample(self) -> None:
        now = round(time.monotonic() - self._started, 3)
        readings = [{"time_s": now, "device": sensor.device, **sensor.read()} for sensor in self._sensors]
        rounded = [{k: round(v, 3) if isinstance(v, float) else v for k, v in each.items()} for each in readings]
        self._emit({"event": "sample", "readings": cast("list[Reading]", rounded)})

    def energy_meter(self, devices: Sequence[str]) -> Callable[[], float] | None:
        """A function that gives the joules that these devices have used, or None unless all of them count that."""
        wanted = {f"{name}:0" if name == "cuda" else name for name in devices}
        meters = [sensor for sensor in self._sensors if sensor.device in wanted and sensor.energy_j() is not None]
        return (lambda: sum(meter.energy_j() or 0 for meter in meters)) if len(meters) == len(wanted) else None
