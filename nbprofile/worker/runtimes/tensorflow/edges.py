"""Follows the inputs of a GraphDef's nodes, which are written `node`, `node:1` or, for mere order, `^node`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

_INDEX = re.compile(r":\d+$")


def node_of(name: str) -> str:
    return _INDEX.sub("", name.removeprefix("^"))


def tensor_of(name: str) -> str:
    return name if _INDEX.search(name) else f"{name}:0"


def data_inputs(node: Any) -> list[str]:
    return [tensor_of(name) for name in node.input if not name.startswith("^")]


def ancestors(nodes: Mapping[str, Any], ends: Iterable[str], data_only: bool = False) -> dict[str, None]:
    """`ends` and the nodes that they need. Producers come first, except those of a loop's next turn."""
    ordered: dict[str, None] = {}
    seen = set()
    waiting = [(name, False) for name in reversed(list(ends))]
    while waiting:
        name, ready = waiting.pop()
        if ready:
            ordered[name] = None
        elif name not in seen:
            seen.add(name)
            inputs = data_inputs(nodes[name]) if data_only else nodes[name].input
            waiting.append((name, True))
            for other in map(node_of, reversed(inputs)):
                waiting.insert(0 if nodes[other].op == "NextIteration" else len(waiting), (other, False))
    return ordered


def descendants(nodes: Mapping[str, Any], starts: Iterable[str], stop_at_op: str | None = None) -> set[str]:
    """`starts` and the nodes whose values depend on them."""
    readers = defaultdict(list)
    for name, node in nodes.items():
        for tensor in data_inputs(node) if node.op != stop_at_op else ():
            readers[node_of(tensor)].append(name)
    found, waiting = set(), list(starts)
    while waiting:
        found.add(waiting[-1])
        waiting += readers.pop(waiting.pop(), ())
    return found
