"""Check boxes for the devices of each machine and node type, as last seen. No other machine is contacted."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ipywidgets

from ...hosts import registry
from ...user.errors import Error
from . import parts
from .activity import in_background


class _Place(NamedTuple):
    on: str
    # Each device's runtimes. None where any can be set up.
    devices: Mapping[str, Sequence[str] | None]
    remark: str = ""


# This machine's devices, as last seen.
_LOCAL: dict[str, list[str]] = {}


def _local_devices() -> dict[str, list[str]]:
    from ...dispatch import inspection

    _LOCAL.update(inspection.runtimes_by_device(inspection.list_devices("local", lambda text, fraction: None)))
    return _LOCAL


def _with_machines(local: _Place) -> list[_Place]:
    return [local, *(place for entry in registry.entries() for place in _places_of(entry))]


def _places_of(entry: registry.Entry) -> list[_Place]:
    name, remark = entry.machine.name, "" if entry.state == "available" else f"{entry.state}: see Machines"
    if entry.node_types:
        return [
            _Place(f"{name}:{kind}", dict.fromkeys(["CPU", "GPU"][: 1 + has_gpu]), remark)
            for kind, has_gpu in entry.node_types.items()
        ]
    remark = remark or ("" if entry.devices else "check it under Machines to find its other devices")
    return [_Place(name, {"CPU": None, **{key: own for key, own in entry.devices.items() if key != "CPU"}}, remark)]


def known_devices() -> list[tuple[str, str]]:
    """Each pair of `on` and `device` that was last seen."""
    places = _with_machines(_Place("local", _LOCAL or {"CPU": None}))
    return [(place.on, device) for place in places for device in place.devices]


class DevicePicker(ipywidgets.VBox):
    def __init__(self, changed: Callable[[], object]) -> None:
        self._changed, self._for_script, self._drawing = changed, False, threading.Lock()
        self._local = _Place("local", {"CPU": None}, "looking for more devices…")
        self._drawn: tuple[list[_Place], bool] | None = None
        # In the order of ticking, which makes the first the baseline. A script's device is None.
        self._ticked: dict[tuple[str, str | None], None] = dict.fromkeys([("local", "CPU"), ("local", None)])
        super().__init__(_dom_classes=["nbp-column"])

    def find_local_devices(self) -> threading.Thread:
        def seen(devices: Mapping[str, Sequence[str] | None], remark: str = "") -> None:
            self._local = _Place("local", {"CPU": None, **devices}, remark)
            self.draw(self._for_script)

        return in_background(lambda: seen(_local_devices()), lambda words: seen({}, words))

    def draw(self, for_script: bool) -> None:
        self._for_script = for_script
        places = _with_machines(self._local)
        with self._drawing:
            if self._drawn != (places, for_script):
                self._drawn = (places, for_script)
                parts.replace(self, [self._line(place) for place in places])

    def _line(self, place: _Place) -> Any:
        def box(device: str | None) -> Any:
            def toggle() -> None:
                self._ticked.update({key: None}) if made.value else self._ticked.pop(key, None)
                self._changed()

            key = (place.on, device)
            made = parts.tick(device or "run here", key in self._ticked, toggle)
            return made

        name = parts.text("This machine" if place.on == "local" else place.on, "nbp-name")
        boxes = [box(None)] if self._for_script else map(box, place.devices)
        return parts.row(name, *boxes, parts.text(place.remark, "nbp-quiet")).add_class("nbp-place")

    def points(self, runtimes: Sequence[str]) -> list[dict[str, Any]]:
        """The options of a variant for each ticked device and each of the runtimes that can use it."""
        offered = {place.on: place.devices for place in self._drawn[0]} if self._drawn else {}
        points: list[dict[str, Any]] = []
        for on, device in self._ticked:
            if self._for_script and device is None and on in offered:
                points.append({"on": on})
            elif not self._for_script and device and device in offered.get(on, ()):
                able = [name for name in runtimes if name in (offered[on][device] or runtimes)]
                if not able:
                    raise Error(
                        f"{device} on {on} works only with {' or '.join(offered[on][device] or ())}. Tick that."
                    )
                points += [{"device": device, "runtime": name, "on": on} for name in able]
        if not points:
            raise Error("Tick a machine to run on." if self._for_script else "Tick a device to run on.")
        return points
