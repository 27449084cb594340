"""Kinds of node, and which nodes a name stands for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ...record.errors import Error, did_you_mean
from ..registry import Machine
from .base import Node, Placement

_GPU = re.compile(r"gpu|intel-u?hd|iris|nvidia|tesla|rtx|gtx|\b[ahvp]100\b|gen9|gen11", re.IGNORECASE)
_MOST_LISTED = 12


def has_gpu(node: Node) -> bool:
    return bool(node.gpus) or any(map(_GPU.search, node.properties))


def node_types(nodes: Sequence[Node]) -> list[dict[str, Any]]:
    """A row for each set of nodes that are alike. Its name is the one that picks the fewest others with them."""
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
                "memory_gb": min((node.memory_gb for node in members if node.memory_gb), default=None),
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


def place(nodes: Sequence[Node], name: str | None, machine: Machine) -> Placement:
    """By default a job takes a whole node's cores, so that nothing disturbs it, and one GPU where they are counted."""
    found = (None, None, list(nodes)) if name is None else _matching(nodes, name)
    if found is None:
        assert name is not None
        with_gpu = [node for node in nodes if has_gpu(node)]
        names = {each for node in nodes for each in (*node.properties, *node.partitions)}
        offer = (
            f"With a GPU: {_listed(with_gpu, nodes)}."
            if _GPU.search(name) and with_gpu
            else f"There are: {_listed(nodes, nodes)}."
        )
        raise Error(
            f"No node of {machine.name} has the property, partition or name "
            f'"{name}".{did_you_mean(name, names)} {offer} '
            "`nbprofile machine nodes` lists them all."
        )
    usable = [node for node in found[2] if node.usable]
    if not usable:
        which = f"{name} nodes" if name else "nodes"
        raise Error(f"All {which} of {machine.name} are down or drained. Pick another type, or try later.")
    cores = machine.cores or min((node.cores for node in usable if node.cores), default=1)
    gpus = (
        int(all(node.gpus for node in usable))
        if machine.gpus is None
        else machine.gpus * any(node.gpus for node in usable)
    )
    return Placement(found[0], found[1], usable, cores, gpus)
