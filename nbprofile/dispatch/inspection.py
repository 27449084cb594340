"""Asks a machine what it has, and checks it step by step."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..analysis.advice.rules import busy_from
from ..analysis.phrases import count
from ..hosts import registry
from ..hosts.agent import version_of
from ..hosts.faults import STEPS, Fault, is_connection_fault
from ..hosts.host import Host, Progress, host_of
from ..hosts.install.worker import install_worker
from ..hosts.schedulers.node_types import node_types
from ..models.prepare import prepare
from ..storage import files
from ..user.errors import Error
from ..worker.shared.json_types import Json
from . import recovery, tasks
from .inputs import ports_of

_TIMEOUT_S = 150
_LOW_DISK = 1 << 30


class _Device(msgspec.Struct):
    device: str
    name: str
    memory_gb: float | None = None
    precisions: list[str] | None = None
    driver: str | None = None
    nvlink: list[str] = []
    # What would make it usable, or usable by one more runtime.
    remedy: str | None = None


class _Runtime(msgspec.Struct):
    devices: list[_Device] = []
    version: str | None = None
    failure: str | None = None


class Survey(msgspec.Struct):
    runtimes: dict[str, _Runtime]
    # The GPUs that are built in, whether or not a runtime can use them.
    cards: list[_Device]
    other_users: list[str]
    load_cores: float | None
    cpu_count: int

    def device_rows(self) -> list[Json]:
        """A row per runtime and device, and one without a runtime per card."""
        rows = [
            {**msgspec.structs.asdict(device), "runtime": name}
            for name, found in self.runtimes.items()
            for device in found.devices
        ]
        if not rows:
            reasons = [found.failure for found in self.runtimes.values() if found.failure]
            raise Fault(
                "runtime", " ".join(reasons) or "No runtime is installed.", "Install OpenVINO into that Python."
            )
        return rows + [{**msgspec.structs.asdict(card), "runtime": None} for card in self.cards]


def _survey(
    host: Host,
    libraries: Mapping[str, str | None],
    not_installed: Fault | None,
    with_load: bool,
    node_type: str | None = None,
) -> Survey:
    request = {"task": "survey", "node_type": node_type, "libraries": libraries, "with_load": with_load}
    survey = tasks.ask(host, request, Survey, _TIMEOUT_S, lambda: None)
    if not_installed and not any(found.devices for found in survey.runtimes.values()):
        raise not_installed
    if node_type is None:
        registry.update(host.machine, devices=runtimes_by_device(survey.device_rows()))
    return survey


def runtimes_by_device(rows: Sequence[Json]) -> dict[str, list[str]]:
    rows = [row for row in rows if row["runtime"]]
    return {row["device"]: [other["runtime"] for other in rows if other["device"] == row["device"]] for row in rows}


class Input(msgspec.Struct):
    name: str
    # A string stands for a dynamic dimension.
    dims: list[int | str] | None
    dtype: str


def list_inputs(model: Any, runtime: str) -> list[Input]:
    with tempfile.TemporaryDirectory(dir=files.folder("jobs")) as scratch:
        found = ports_of(prepare(model, {"runtime": runtime, "on": "local"}, Path(scratch)), {})
    return msgspec.convert(found, list[Input])


def _any_runtime(host: Host, progress: Progress) -> tuple[dict[str, str | None], Fault | None]:
    """One runtime to list the devices with, and why OpenVINO, which knows most of them, could not be installed."""
    faults: list[Fault] = []
    for runtime in ("openvino", "onnxruntime"):
        try:
            return {runtime: host.install_runtime(runtime, progress)}, next(iter(faults), None)
        except Fault as fault:
            if is_connection_fault(fault):
                raise
            faults.append(fault)
    # Its Python may have runtimes of its own.
    return {}, faults[0]


def list_devices(on: str, progress: Progress) -> list[Json]:
    machine, node_type = registry.locate(on)
    host = host_of(machine)
    host.check_node_type(node_type)
    host.set_up(progress)
    return _survey(host, *_any_runtime(host, progress), False, node_type).device_rows()


class Step(NamedTuple):
    step: str
    # ok, warning, failed or skipped.
    status: str
    detail: str | None = None
    remedy: str | None = None


def _judged(step: str, detail: str, remedy: str | None) -> Step:
    return Step(step, "warning" if remedy else "ok", detail, remedy)


def _inside(host: Host, progress: Progress) -> Iterator[Step]:
    libraries, not_installed = _any_runtime(host, progress)
    progress("listing devices", 1)
    survey = _survey(host, libraries, not_installed, with_load=True)
    devices = {row["device"]: row["name"] for row in reversed(survey.device_rows()) if row["runtime"]}
    versions = {name: found.version for name, found in survey.runtimes.items() if found.version}
    other = [f"{name} {here}" for name, there in versions.items() if (here := version_of(name)) not in (there, None)]
    remedy = (
        f"This machine has {', '.join(other)}, so comparisons include that difference. A newer `--python` there "
        "may allow the same."
    )
    remedies = [*([str(not_installed)] if not_installed else []), *([remedy] if other else [])]
    yield _judged("runtime", ", ".join(map(" ".join, versions.items())), " ".join(remedies) or None)
    yield Step("devices", "ok", ", ".join(f"{device} ({name})" for device, name in sorted(devices.items())))
    unusable = [card for card in survey.cards if card.device not in devices]
    if unusable:
        yield _judged(
            "GPU driver and groups", f"{unusable[0].name} is built in, but cannot be used.", unusable[0].remedy
        )
    else:
        yield Step("GPU driver and groups", "ok", "in order" if set(devices) - {"CPU"} else "no GPU is built in")
    users = f"{count(len(survey.other_users), 'other user')}" + (
        f" ({', '.join(survey.other_users)})" if survey.other_users else ""
    )
    load = (
        "unknown load"
        if survey.load_cores is None
        else f"{survey.load_cores:.1f} of {count(survey.cpu_count, 'core')} busy"
    )
    shared = survey.other_users or (survey.load_cores or 0) >= busy_from(survey.cpu_count)
    yield _judged("other users and load", f"{users}; {load}", "Measure when the machine is idle." if shared else None)


def _steps(host: Host, progress: Progress, reconnect: bool) -> Iterator[Step]:
    remote = host.remote
    if remote is None:
        yield from _inside(host, progress)
        return
    with remote.noting_state():
        progress("connecting", 0)
        if reconnect:
            # A connection from before would prove nothing about keys and logins as they are now.
            remote.link.close()
        if host.machine.target != "local":
            connection = remote.link.connect()
            yield Step("reach", "ok", f"{connection.endpoint.host}:{connection.endpoint.port}")
            yield Step("host key", "ok", connection.fingerprint)
            yield Step("log in", "ok", f"as {connection.endpoint.user}")
        facts = remote.describe()
        yield Step("Python", "ok", f"{facts['python']} at {facts['executable']}")
        free = remote.create_root()
        remedy = "A runtime takes about 300 MB. Free some space, or pass another `--dir`." if free < _LOW_DISK else None
        yield _judged("disk", f"{free / 2**30:,.1f} GB free in {facts['root']}", remedy)
        recovery.find_jobs(remote)
        if host.machine.has_scheduler:
            types = ", ".join(f"{row['node_type']} ({row['nodes']})" for row in node_types(host.launcher.nodes())[:12])
            yield Step("scheduler", "ok", f"{host.machine.scheduler}, with the node types {types}")
        install_worker(remote, progress)
        yield from _inside(host, progress)


def check(machine: registry.Machine, progress: Progress, reconnect: bool = True) -> list[Step]:
    """A row for every step. Those after a failed one are skipped."""
    done: dict[str, Step] = {}
    steps = [step for step in STEPS if step != "scheduler" or machine.has_scheduler]
    try:
        for step in _steps(host_of(machine), progress, reconnect):
            done[step.step] = step
    except Error as error:
        upcoming = next(step for step in steps[3 * (machine.target == "local") :] if step not in done)
        fault = error if isinstance(error, Fault) else Fault(upcoming, str(error), "Check the machine again.")
        done[fault.step] = Step(fault.step, "failed", fault.cause, fault.remedy or None)
        if fault.step in STEPS[1:3]:
            # The connection got that far.
            done = {**{step: Step(step, "ok") for step in STEPS[: STEPS.index(fault.step)]}, **done}
    return [done.get(step, Step(step, "skipped")) for step in steps]
