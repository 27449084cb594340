"""The shapes that go into and come out of each kernel, from the model's graph."""

from collections import defaultdict

from ...record.schema import Record
from ...worker.shared.operations import layer_name


def kernel_shapes(record: Record) -> list[str | None]:
    """For each kernel, "1×3×8×8 → 1×4", without weights. None where the graph does not tell."""
    graph, parts = record["graph"], defaultdict(list)
    for node in graph["nodes"]:
        parts[layer_name(node)].append(node)
    live = {*graph["inputs"], *(name for node in graph["nodes"] for name in node["outputs"])}
    # What a loop hands to its body has no writer.
    live.update(name for node in graph["nodes"] if "inside" in node for name in node["inputs"][:1])

    def shown(names: list[str]) -> str:
        shapes = (graph["tensors"].get(name, (None, None))[1] for name in dict.fromkeys(names))
        return ", ".join("×".join(map(str, shape)) or "scalar" for shape in shapes if shape is not None)

    found = []
    for kernel in record["kernels"]:
        nodes = [] if kernel["inserted"] else [node for name in kernel["sources"] for node in parts[name]]
        read, written = ([name for node in nodes for name in node[side]] for side in ("inputs", "outputs"))
        inner = set(read).intersection(written)
        ends = [shown([name for name in side if name in live and name not in inner]) for side in (read, written)]
        found.append(f"{ends[0] or '?'} → {ends[1] or '?'}" if any(ends) else None)
    return found
