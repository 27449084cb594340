"""Kinds of node, and which nodes a name stands for."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ...user.errors import Error, did_you_mean
from ..registry import Machine
from .base import Node, Placement, Queue

_INTEL_GPU = re.compile(r"intel[-_]u?hd|iris|gen(9|11|12)|\b(intel[-_])?(arc|pvc)\b|max[-_]?1[15][05]0", re.IGNORECASE)
_NVIDIA_GPU = re.compile(r"nvidia|tesla|rtx|gtx|cuda|\b([ahvp]100|[hb]200|a[134]0|l40s?|t4)\b", re.IGNORECASE)
_GPU = re.compile(rf"(?<!no)(?<!no[-_n])(?<!non[-_])gpu|{_INTEL_GPU.pattern}|{_NVIDIA_GPU.pattern}", re.IGNORECASE)
_MOST_LISTED = 12


def has_gpu(node: Node) -> bool:
    return bool(node.gpus) or any(map(_GPU.search, node.properties))


def names_a_gpu(name: str | None) -> bool:
    return bool(_GPU.search(name or ""))


def gpu_makers(node: Node) -> set[str]:
    """Returns the makers of the node's GPUs, as far as the scheduler's words tell."""
    words = " ".join((*node.properties, *node.partitions, *node.gpu_models))
    return {maker for maker, pattern in (("Intel", _INTEL_GPU), ("NVIDIA", _NVIDIA_GPU)) if pattern.search(words)}


def node_types(nodes: Sequence[Node]) -> list[dict[str, Any]]:
    """Returns a row for each set of like nodes, under the name that the fewest other nodes share."""
    alike = defaultdict(list)
    carriers: dict[str, int] = defaultdict(int)
    for node in nodes:
        alike[frozenset(node.properties), frozenset(node.partitions), node.gpus or 0, node.cores].append(node)
        for name in {*node.properties, *node.partitions}:
            carriers[name] += 1
    rows, taken = [], set()
    for members in alike.values():
        first = members[0]
        names = [name for name in (*first.properties, *first.partitions) if name not in taken]
        name = min(names, key=carriers.__getitem__, default=first.name)
        taken.add(name)
        rows.append(
            {
                "node_type": name,
                "nodes": len(members),
                "free": sum(node.free for node in members),
                "cores": first.cores,
                "memory_gb": min((round(node.memory_gb, 1) for node in members if node.memory_gb), default=None),
                "gpus": first.gpus,
                "properties": list(dict.fromkeys((*first.properties, *first.partitions))),
            }
        )
    return rows


def type_has_gpu(row: dict[str, Any]) -> bool:
    return bool(row["gpus"]) or any(map(_GPU.search, row["properties"]))


def _listed(nodes: Sequence[Node], among: Sequence[Node]) -> str:
    wanted = {name for node in nodes for name in (*node.properties, *node.partitions, node.name)}
    rows = [row for row in node_types(among) if row["node_type"] in wanted and (nodes is among or type_has_gpu(row))]
    rows.sort(key=lambda row: -row["nodes"])
    texts = [f"{row['node_type']} ({row['nodes']} node{'s' * (row['nodes'] != 1)})" for row in rows]
    return ", ".join(texts[:_MOST_LISTED]) + (", …" if len(texts) > _MOST_LISTED else "")


def _matching(nodes: Sequence[Node], name: str) -> tuple[str, str, list[Node]] | None:
    # PBS Pro's "vntype=big" can be called "big", and "gpu=True" just "gpu".
    spelled = [
        prop
        for node in nodes
        for prop in node.properties
        if name in (prop, prop.partition("=")[2], prop.removesuffix("=True"))
    ]
    choices = (
        (
            "property",
            spelled[0] if spelled else name,
            [node for node in nodes if spelled and spelled[0] in node.properties],
        ),
        ("partition", name, [node for node in nodes if name in node.partitions]),
        ("node", name, [node for node in nodes if name == node.name]),
    )
    return next((choice for choice in choices if choice[2]), None)


def _no_such_type(nodes: Sequence[Node], name: str, machine: Machine) -> Error:
    with_gpu = [node for node in nodes if has_gpu(node)]
    names = {each for node in nodes for each in (*node.properties, *node.partitions)}
    offer = (
        f"With a GPU: {_listed(with_gpu, nodes)}."
        if names_a_gpu(name) and with_gpu
        else f"There are: {_listed(nodes, nodes)}."
    )
    return Error(
        f"No node of {machine.name} has the property, partition or name "
        f'"{name}".{did_you_mean(name, names)} {offer} '
        "`nbprofile machine nodes` lists them all."
    )


def _served_by(nodes: Sequence[Node], names: Sequence[str], queues: Mapping[str, Queue]) -> list[Node]:
    """Returns the nodes on which the jobs of these queues run, or all if that is unknown."""
    members = [node for node in nodes if not set(names).isdisjoint(node.partitions)]
    required = {each for name in names for each in queues.get(name, Queue()).properties}
    return members or [node for node in nodes if not node.partitions and required <= {*node.properties}] or list(nodes)


def _share(nodes: Sequence[Node], limits: Sequence[Queue], machine: Machine) -> tuple[int, int | None, bool]:
    """Returns cores and memory in MB that fit on any of these nodes, and whether that is the whole node."""
    whole = min((node.cores for node in nodes if node.cores), default=1)
    cores = machine.cores or min([whole, *(limit.cores for limit in limits if limit.cores)])
    exclusive = cores == whole and not machine.cores
    sizes_gb = [
        node.memory_gb * (1 if exclusive else min(1, cores / (node.cores or cores))) for node in nodes if node.memory_gb
    ]
    caps_gb = [cap for limit in limits for cap in (limit.memory_gb, (limit.memory_gb_per_core or 0) * cores) if cap]
    return cores, int(min(sizes_gb + caps_gb) * 1024) if sizes_gb else None, exclusive


def place(
    nodes: Sequence[Node],
    name: str | None,
    machine: Machine,
    queues: Mapping[str, Queue] = {},
    gpus_used: int = 0,
) -> Placement:
    """By default a job takes a whole node, so that nothing disturbs it, and a GPU where they are counted."""
    given = machine.queue.split(",") if machine.queue else []
    usual = given or [queue for queue in queues if queues[queue].is_default]
    in_queue = _served_by(nodes, usual, queues)
    kind, spelled, found = None, None, in_queue
    if name is not None:
        match = (_matching(in_queue, name) if given else None) or _matching(nodes, name)
        if match is None:
            raise _no_such_type(nodes, name, machine)
        kind, spelled, found = match
        if kind == "partition":
            given, found = [name], _served_by(nodes, [name], queues)

    gpus = max(gpus_used, int(names_a_gpu(name or machine.queue))) if machine.gpus is None else machine.gpus
    if gpus:
        # With neither a node type nor a queue, the GPUs may be in any queue.
        pools = [found] if name or given else [found, list(nodes)]
        found = next(filter(None, ([node for node in pool if (node.gpus or 0) >= gpus] for pool in pools)), found)
    usable = [node for node in found if node.usable]
    if not usable:
        which = " ".join(filter(None, [name or machine.queue, "nodes"]))
        raise Error(f"All {which} of {machine.name} are down or drained. Pick another type, or try later.")
    if machine.gpus is None:
        gpus = max(gpus, all(node.gpus for node in usable))
    # Where the scheduler counts no GPUs, it would refuse a request for one.
    gpus *= any(node.gpus for node in usable)

    in_usual = name is None and {node.name for node in in_queue}.issuperset(node.name for node in usable)
    if not given and not in_usual and all(node.partitions for node in usable):
        given = list(dict.fromkeys(node.partitions[0] for node in usable))
    cores, memory_mb, exclusive = _share(
        usable, [queues[queue] for queue in given or usual if queue in queues], machine
    )
    return Placement(kind, spelled, usable, given, cores, memory_mb, gpus, exclusive)
