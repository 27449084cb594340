"""Finds the operations by which a model file would act on the machine, rather than compute."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from .edges import ancestors, node_of

# They write or delete files, call Python or open connections.
_ACTING = re.compile(
    r"WriteFile|Save(V2|Slices)?|MergeV2Checkpoints|SaveDataset(V2)?|(Experimental)?DatasetToTFRecord|CacheDataset(V2)?"
    r"|SnapshotDataset(V2)?|DistributedSave|CreateSummary(File|Db)Writer|(Eager)?PyFunc(Stateless)?|Rpc\w+"
    r"|DataServiceDataset(V\d)?|RegisterDataset(V2)?|(Experimental)?SqlDataset|DebugIdentity(V\d)?|DebugN\w+"
)


def _called(node: Any) -> Iterator[str]:
    for attribute in node.attr.values():
        yield from filter(None, (function.name for function in (attribute.func, *attribute.list.func)))
    # A function may be called by its name, as if it were an operation.
    yield node.op


def acting_operation(graph_def: Any, ends: Iterable[str]) -> str | None:
    """One such operation among those that `ends` need, and in the functions that those call."""
    nodes = {node.name: node for node in graph_def.node}
    functions = {function.signature.name: function for function in graph_def.library.function}
    waiting = [nodes[name] for name in ancestors(nodes, map(node_of, ends))]
    while waiting:
        node = waiting.pop()
        if _ACTING.fullmatch(node.op) or (node.op == "PrintV2" and b"://" in node.attr["output_stream"].s):
            return str(node.op)
        waiting += (inner for name in _called(node) if name in functions for inner in functions.pop(name).node_def)
    return None
