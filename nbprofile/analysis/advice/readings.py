"""What the monitor's readings say."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...record.schema import Record
from ...worker.shared.measurements import Note, Reading
from ..phrases import listing, percent

_MOST_SHOWN = 3
# A GPU that touches its power limit now and then loses little.
_NOTABLE_THROTTLING = 0.1
_REMEDIES = {"power": "Raise its power limit, or plug the machine in"}
_LEAST_READINGS = 4
# A context on a GPU takes more than this.
_UNTOUCHED_MB = 50


def vitals(readings: Sequence[Reading]) -> str:
    """The busiest devices, as a progress bar shows them: " · CPU 93% · cuda:0 80%, 250 W"."""
    known = [each for each in readings if each["utilization"] is not None]
    known.sort(key=lambda each: -(each["utilization"] or 0))
    return "".join(
        f" · {each['device']:.20} {each['utilization']:.0%}" + (f", {each['power_w']:.0f} W" if each["power_w"] else "")
        for each in known[:_MOST_SHOWN]
    )


def by_device(record: Record) -> dict[str, list[Reading]]:
    """The run's readings, by the device that they are of."""
    found: dict[str, list[Reading]] = {}
    for reading in record.get("monitor", ()):
        found.setdefault(reading["device"], []).append(reading)
    return found


def _is_unused(readings: Sequence[Reading]) -> bool:
    busy = [each["utilization"] for each in readings if each["utilization"] is not None]
    memory = [each["memory_mb"] for each in readings if each["memory_mb"] is not None] or [0]
    return len(busy) >= _LEAST_READINGS and max(busy) < 0.01 and max(memory) - min(memory) < _UNTOUCHED_MB


def notes(record: Record) -> Iterator[Note]:
    """The notes on a device that was throttled, or that a script left idle."""
    devices = by_device(record)
    used = [f"{name}:0" if name == "cuda" else name for name in record["environment"].get("execution_devices", devices)]
    # With such an `env`, the run's numbers for the GPUs are not the monitor's.
    if "CUDA_VISIBLE_DEVICES" in record["options"].get("env", {}):
        devices = {name: readings for name, readings in devices.items() if not name.startswith("cuda")}
    for device in (name for name in used if name in devices):
        causes = Counter(each["throttled_by"] for each in devices[device] if each["throttled_by"])
        share = causes.total() / len(devices[device])
        if share >= _NOTABLE_THROTTLING:
            cause = causes.most_common(1)[0][0]
            remedy = _REMEDIES.get(cause, "Check its cooling and power supply")
            lowered = f"{device} lowered its clock because of {cause} in {percent(share)} of the readings"
            message = f'{lowered}, so it can be faster than measured. {remedy}; `plot("monitor")` shows when.'
            yield Note(kind="throttling", message=message)
    gpus = {name: readings for name, readings in devices.items() if name != "CPU"}
    asked = record["settings"]["device"] or ""
    if asked.startswith("cuda:"):
        named = asked.removeprefix("cuda:").split(",")
        gpus = {name: readings for name, readings in gpus.items() if name.removeprefix("cuda:") in named}
    # A laptop's built-in GPU is not given to a script unless it is named.
    given = asked or any(name.startswith("cuda") for name in gpus)
    if record["kind"] == "script" and given and given != "CPU" and gpus and all(map(_is_unused, gpus.values())):
        idle = f"The script had {listing(list(gpus))}, which stayed idle all the time."
        remedy = "Move the model and its inputs there, and check that its framework is a GPU build."
        yield Note(kind="gpu_unused", message=f"{idle} {remedy}")
