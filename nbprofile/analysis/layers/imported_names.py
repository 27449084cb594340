"""What the names in another tool's profile tell about the model's layers."""

import re
from collections import Counter

from ...record.schema import Record
from ...worker.shared.json_types import Json
from ..layers.operations import family, is_heavy

# The number differs from process to process, but the order of the numbers does not.
GENERATED = re.compile(r"([A-Z][A-Za-z0-9]*)_(\d{1,12})((?:[_/].*)?)")
_SEPARATOR = re.compile(r"[/_.:]")


def kind_of(kernel: Json) -> str:
    return str(kernel.get("family") or family(kernel["op"]))


def leaders_of(kernel: Json) -> list[str]:
    """The layers of a kernel's own kind. OpenVINO may run two convolutions as one, and lists both."""
    names = kernel["sources"]
    if is_heavy(kind_of(kernel)) and kernel["name"].startswith("Multiply_"):
        return [name for name in names if name.startswith("Multiply_")] or names[:1]
    return [name for name in names if kernel["op"] in name][:1] or names[:1]


def stems_of(name: str) -> list[str]:
    """Runtimes add to names: "relu.out_nchwc", "conv/WithoutBiases". The longest comes first."""
    separators = [] if GENERATED.fullmatch(name) else list(_SEPARATOR.finditer(name[:2000]))
    return [name[: separator.start()] for separator in reversed(separators)]


def with_own_graph(record: Record) -> Record:
    """An imported run, with its layers as a chain. Of the layers in a kernel, the leaders have its kind."""
    ops: dict[str, str] = {}
    for kernel in (kernel for kernel in record["kernels"] if not kernel["inserted"]):
        leaders = leaders_of(kernel)
        for name in (*leaders[:1], *kernel["sources"]):
            ops.setdefault(name, kind_of(kernel) if name in leaders else "Identity")
    stems = {name: stems_of(name)[:3] if name.endswith("_nchwc") else [] for name in ops}
    uses = Counter(stem for own in stems.values() for stem in own)
    befores = ["", *ops] if record["imported"]["ordered"] else [""] * len(ops)
    nodes = [
        {
            "name": name,
            "op": op,
            "inputs": [before],
            "outputs": [name],
            "aliases": [s for s in stems[name] if uses[s] == 1],
        }
        for (name, op), before in zip(ops.items(), befores, strict=False)
    ]
    return {**_serving(record), "graph": {"inputs": [], "nodes": nodes, "tensors": {}}}


def _serving(record: Record) -> Record:
    """The run, with each inserted kernel that names no layer serving the next one."""
    kernels: list[Json] = []
    following: list[str] = []
    for kernel in reversed(record["kernels"]):
        following = following if kernel["inserted"] else kernel["sources"][:1]
        lacks_layer = kernel["inserted"] and not kernel["sources"] and record["imported"]["ordered"]
        kernels.append({**kernel, "sources": following} if lacks_layer else kernel)
    return {**record, "kernels": kernels[::-1]}
