"""The device for a model that names none, and is sent to a cluster's GPU nodes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..hosts import registry
from ..hosts.host import Progress, host_of
from ..hosts.schedulers import node_types
from ..hosts.schedulers.base import Placement
from ..request.request import Request
from ..user.errors import Error
from ..worker.shared.json_types import Json
from .plans import plan_all

_FOR_INTEL = 'device="GPU" with runtime="openvino"'
_FOR_NVIDIA = 'device="cuda" with runtime="onnxruntime", "torch" or "tensorflow"'


def _ask(on: str, what: str, makers: set[str]) -> Error:
    ways = {"Intel": _FOR_INTEL, "NVIDIA": _FOR_NVIDIA}
    offers = [f"{way} for an {maker} GPU" for maker, way in ways.items() if maker in makers or not makers]
    return Error(f'The nodes of {on} have {what}. Pass {"; ".join(offers)}; or device="CPU" for their CPU.')


def _device(on: str, placement: Placement, runtime: str) -> str:
    """Where it is in doubt, an error says what to pass."""
    machine, node_type = registry.locate(on)
    name = node_type or machine.queue or ""
    makers = set.intersection(*map(node_types.gpu_makers, placement.nodes))
    if not node_types.names_a_gpu(name):
        if "cpu" in name.lower():
            return "CPU"
        if not placement.gpus:
            # A type with built-in graphics may just as well have been picked for its CPU.
            if node_type and all(map(node_types.has_gpu, placement.nodes)):
                raise _ask(on, "a GPU, and no `device` says whether to use it", makers)
            return "CPU"
    if runtime != "openvino":
        if makers == {"Intel"}:
            raise _ask(on, f"an Intel GPU, which {runtime} does not use", makers)
        return "cuda"
    # The GPUs that a scheduler counts are mostly NVIDIA's, and the mistake would show only after the queue.
    if "Intel" not in makers and (makers or placement.gpus):
        what = "an NVIDIA GPU" if makers else "a GPU whose maker the scheduler does not name"
        raise _ask(on, f"{what}, and openvino drives only Intel's", makers)
    return "GPU"


def _placement(on: str, progress: Progress) -> Placement | Error | None:
    """None where nothing can have asked for a GPU."""
    machine, node_type = registry.locate(on)
    if machine.scheduler in (None, "none") or not (node_type or machine.queue) or machine.gpus == 0:
        return None
    from ..hosts.cluster import Cluster

    host = host_of(machine)
    assert isinstance(host.launcher, Cluster)
    progress(f"{on}: listing nodes", 0)
    try:
        return host.placement(node_type)
    except Error as error:
        return error


def default_device(on: str, runtime: str, progress: Progress) -> str:
    """For work that must know its device before it can make its requests."""
    if isinstance(placement := _placement(on, progress), Error):
        raise placement
    return _device(on, placement, runtime) if placement else "CPU"


def plan_on_devices(requests: Sequence[Request], scratch: Path, progress: Progress) -> list[tuple[Json, Json | None]]:
    """As `plan_all`, with each model on the device that its node type stands for."""
    placements: dict[str, Placement | Error | None] = {}
    settled, errors = list(requests), {}
    for index, request in enumerate(requests):
        on = request.options["on"]
        if request.device_named or "runtime" not in request.options:
            continue
        if on not in placements:
            placements[on] = _placement(on, progress)
        if isinstance(placement := placements[on], Error):
            # The cluster may answer a moment later, and the model must not run on a CPU then.
            errors[index] = f"On {on}: {placement}"
        elif placement:
            device = _device(on, placement, request.options["runtime"])
            settled[index] = replace(request, options={**request.options, "device": device})
    return [
        ({**plan, "error": errors[index]}, None) if index in errors else (plan, variant)
        for index, (plan, variant) in enumerate(plan_all(settled, scratch, progress))
    ]
