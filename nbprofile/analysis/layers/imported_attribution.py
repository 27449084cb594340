"""Ties an imported run's kernels to the layers of the run that it is compared with.

Another tool's file has names and an order, but no graph. A measured run lends its graph. Between imported runs, the
layers of the one that fused least serve as one.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from operator import or_

from ...record.schema import Kernel, Record
from ...worker.shared.measurements import Node
from ...worker.shared.operations import family, family_of, is_epilogue, is_heavy, layer_name, prominence
from ...worker.shared.runtimes import runtime_named
from .names import GENERATED, leaders_of, stems_of

_TOKEN = re.compile(r"_token_\d+")
_CUT = re.compile(r"(.*)\.\.\.( #\d+)?")
# Such names say only the operation and a position, so any two models have some in common.
_POSITIONAL = re.compile(r".*::.*|Delegate/.*|[A-Z][A-Za-z0-9]*_\d+")
_REACH = 64


def _stems(name: str) -> list[str]:
    return [] if GENERATED.fullmatch(name) else stems_of(name)


class _Claims:
    """Which kernel computes which node of the reference, as far as the steps so far have found.

    Nodes are known by their positions. Kernels with the same sources form a unit, known by the position of the first.
    """

    def __init__(self, record: Record, reference: Record) -> None:
        self.record, self.reference = record, reference
        self.kernels, self.nodes = record["kernels"], reference["graph"]["nodes"]
        self.has_graph = reference["kind"] != "imported"
        self.runtime = runtime_named(record["settings"]["runtime"])
        self.ordered = record["imported"]["ordered"] and (self.has_graph or reference["imported"]["ordered"])
        writer = {name: index for index, node in enumerate(self.nodes) for name in node["outputs"] if name}
        self.layers: dict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(self.nodes):
            self.layers[layer_name(node)].append(index)
        self.named = {
            **{name: [index] for index, node in enumerate(self.nodes) for name in node.get("aliases", ())},
            **{name: [index] for name, index in writer.items()},
            **{node["name"]: [index] for index, node in enumerate(self.nodes)},
            **self.layers,
        }
        self._sorted = sorted(self.named)
        self.producers = [[writer[name] for name in node["inputs"] if name in writer] for node in self.nodes]
        firsts: dict[Hashable, int] = {}
        self.unit = [
            index if kernel["inserted"] else firsts.setdefault(tuple(kernel["sources"]), index)
            for index, kernel in enumerate(self.kernels)
        ]
        self.owned: dict[int, set[int]] = {index: set() for index in firsts.values()}
        self.owner: dict[int, int] = {}

    def give(self, nodes: Sequence[int], unit: int) -> None:
        self.owned[unit].update(nodes)
        self.owner.update(dict.fromkeys(nodes, unit))

    def _lookup(self, name: str) -> list[int]:
        cut = _CUT.fullmatch(name)
        if name in self.named:
            return self.named[name]
        if cut:
            at = bisect_left(self._sorted, cut[1])
            alike = [known for known in self._sorted[at : at + _REACH] if known.startswith(cut[1])]
            found = sorted({node for known in alike for node in self.named[known]})
            # What is left of the name may fit a convolution with its normalisation and activation, but no more.
            is_one = len(found) <= 3 and sum(prominence(self.nodes[node]["op"]) > 1 for node in found) <= 1
            return found if is_one else []
        return next((self.named[stem] for stem in _stems(name) if stem in self.named), [])

    def by_name(self) -> None:
        for unit in self.owned:
            kernel = self.kernels[unit]
            for name in kernel["sources"]:
                generated = GENERATED.fullmatch(name) if self.runtime.generates_names and not self.has_graph else None
                # A convolution that took in a multiplication is called after it, with a number that proves nothing.
                if not (generated and generated[1] == "Multiply" and family_of(kernel) != "Mul"):
                    self.give(self._lookup(name), unit)

    def _matching_kernels(
        self, key: Callable[[Kernel], Hashable], rank: Callable[[Kernel], int]
    ) -> Iterator[tuple[int, Kernel]]:
        """Pairs the two runs' kernels that have one key, in the order of their rank, if both have as many."""
        own, others = defaultdict(list), defaultdict(list)
        for unit in self.owned:
            own[key(self.kernels[unit])].append(unit)
        for kernel in self.reference["kernels"]:
            if not kernel["inserted"]:
                others[key(kernel)].append(kernel)
        for kind, units in own.items():
            if kind and len(units) == len(others[kind]):
                units.sort(key=lambda unit: rank(self.kernels[unit]))
                yield from zip(units, sorted(others[kind], key=rank), strict=True)

    def by_kernel_name(self) -> None:
        """Where both runs are of one runtime, its own names for its kernels tell more than the layers' names."""
        if self.record["settings"]["runtime"] != self.reference["settings"]["runtime"]:
            return
        both = (*self.kernels, *self.reference["kernels"])
        length = min((len(cut[1]) for kernel in both if (cut := _CUT.fullmatch(kernel["name"]))), default=None)

        def key(kernel: Kernel) -> Hashable:
            generated = GENERATED.fullmatch(kernel["name"])
            if generated:
                return generated[1], generated[3][:4], family(kernel["op"])
            return _TOKEN.sub("", kernel["name"])[:length], family(kernel["op"])

        def rank(kernel: Kernel) -> int:
            generated = GENERATED.fullmatch(kernel["name"])
            return int(generated[2]) if generated else 0

        repeats = Counter(key(kernel) for kernel in self.kernels if not rank(kernel))
        for unit, match in self._matching_kernels(key, rank):
            if self.ordered or repeats[key(match)] < 2:
                nodes = [node for name in match["sources"] for node in self.layers.get(name, ())]
                self.give([node for node in nodes if self.owner.get(node, unit) == unit], unit)

    def _lacks_layer(self, unit: int) -> bool:
        kind = family_of(self.kernels[unit])
        if is_heavy(kind):
            return not any(is_heavy(self.nodes[node]["op"]) for node in self.owned[unit])
        return not self.owned[unit] and prominence(kind) > 0

    def _upstream(self, unit: int, past_joins: bool) -> list[int]:
        """The free heavy layers that lead to a kernel's own, such as the Conv before the activation that it names."""
        found: list[int] = []
        reached = sorted(self.owned[unit])
        for node in reached:
            for producer in self.producers[node] if past_joins or len(self.producers[node]) == 1 else ():
                if producer not in self.owner and producer not in reached and len(reached) < _REACH:
                    (found if is_heavy(self.nodes[producer]["op"]) else reached).append(producer)
        return sorted(set(found))

    def _fitting(self, unit: int, nodes: Sequence[int]) -> list[int]:
        """Those of the kernel's kind. A kernel for 1×1 convolutions says so in its name."""
        kernel, tensors = self.kernels[unit], self.reference["graph"]["tensors"]
        nodes = [node for node in nodes if family(self.nodes[node]["op"]) == family_of(kernel)]
        if len(nodes) > 1 and "_1x1" in (kernel["kernel"] or ""):
            weights = {n: tensors.get("".join(self.nodes[n]["inputs"][1:2]), (None, None))[1] or () for n in nodes}
            return [node for node in nodes if tuple(weights[node][-2:]) == (1, 1)] or nodes
        return nodes

    def by_edges(self) -> None:
        # Before a sum lie two layers, and only one of them is the kernel's.
        for past_joins in (False, True):
            for unit in filter(self._lacks_layer, self.owned):
                found = self._fitting(unit, self._upstream(unit, past_joins))
                if len(found) == len(leaders_of(self.kernels[unit])):
                    self.give(found, unit)

    def _stretches(self, units: list[int], nodes: list[int]) -> Iterator[tuple[list[int], list[int]]]:
        """Where the kernels and the layers differ in number, those between the same two tied kernels may not."""
        if len(units) == len(nodes) or not self.ordered:
            yield units, nodes
            return
        anchors = [(-1, -1)]
        for unit, own in self.owned.items():
            if own and max(own) > anchors[-1][1] and not self._lacks_layer(unit):
                anchors.append((unit, max(own)))
        for (unit, node), (next_unit, next_node) in pairwise([*anchors, (len(self.kernels), len(self.nodes))]):
            yield (
                units[bisect_left(units, unit) : bisect_left(units, next_unit)],
                nodes[bisect_left(nodes, node) : bisect_left(nodes, next_node)],
            )

    def by_order(self) -> None:
        """A kernel takes a free layer of its kind whose turn has come. Where several have, it shares them all."""
        units: dict[str, list[int]] = defaultdict(list)
        free = defaultdict(list)
        for unit in filter(self._lacks_layer, self.owned):
            units[family_of(self.kernels[unit])] += [unit] * len(leaders_of(self.kernels[unit]))
        for index, node in enumerate(self.nodes):
            if index not in self.owner:
                free[family(node["op"])].append(index)
        # PyTorch runs layers in the model's order. Other runtimes choose their own between branches.
        for waiting, nodes in (part for kind in units for part in self._stretches(units[kind], free[kind])):
            if not nodes or len(waiting) != len(nodes) or not (self.ordered or len(nodes) == 1):
                continue
            starts = range(len(nodes)) if self.runtime.eager else self._first_unordered(nodes)
            for position, (unit, start) in enumerate(zip(waiting, starts, strict=True)):
                candidates = nodes[start : position + 1]
                if len(candidates) == 2 and self._tell_apart(waiting[position - 1], unit, candidates):
                    continue
                self.give(candidates, unit)

    def _tell_apart(self, first: int, second: int, nodes: list[int]) -> bool:
        """Whether one of two kernels fits only one of two layers. If so, each gets its own."""
        for one, other in ((first, second), (second, first)):
            fitting = self._fitting(one, nodes)
            if len(fitting) == 1 and len(self._fitting(other, nodes)) == 2:
                self.owned[first] -= set(nodes)
                self.give(fitting, one)
                self.give([node for node in nodes if node not in fitting], other)
                return True
        return False

    def _first_unordered(self, nodes: Sequence[int]) -> list[int]:
        """For each of these nodes, the position of the first of them that need not run before it."""
        bits = {node: 1 << position for position, node in enumerate(nodes)}
        before: dict[int, int] = {}
        for index in range(nodes[0], nodes[-1] + 1):
            before[index] = reduce(or_, (before.get(p, 0) | bits.get(p, 0) for p in self.producers[index]), 0)
        return [(~before[node] & (before[node] + 1)).bit_length() - 1 for node in nodes]

    def _free_before(self, unit: int) -> list[int]:
        """The free layers that lead to a kernel's own."""
        reached = sorted(self.owned[unit])
        for node in reached:
            free = [other for other in self.producers[node] if other not in self.owner and other not in reached]
            reached += free if len(reached) < _REACH else []
        return reached[len(self.owned[unit]) :]

    def unnamed_fusions(self) -> None:
        """Fused attention is called after its last layer, and a fused activation often after none."""
        waiting: list[int] = []
        last = -1
        for unit, own in self.owned.items():
            kind = family_of(self.kernels[unit])
            if not own:
                waiting.append(unit)
                continue
            free = self._free_before(unit)
            if kind in ("Subgraph", "Attention") and any(family(self.nodes[node]["op"]) == "Softmax" for node in free):
                self.give(free, unit)
            elif self.ordered and self.has_graph and len(waiting) <= 2:
                between = [node for node in free if node > last]
                ops = [self.nodes[node]["op"] for node in between] + [family_of(self.kernels[each]) for each in waiting]
                for each in waiting if not any(map(is_heavy, ops)) else ():
                    self.give(between, each)
            waiting, last = [], max(own)

    def unnamed_light_layers(self) -> None:
        """Where only the other run has a kernel for it, an activation goes backwards and a reshape forwards."""
        if not self.has_graph or not self.runtime.fuses_layers:
            return
        reader = {producer: unit for node, unit in self.owner.items() for producer in self.producers[node]}
        for kernel in self.reference["kernels"]:
            nodes = [node for name in kernel["sources"] for node in self.layers.get(name, ())]
            if kernel["inserted"] or any(node in self.owner for node in nodes):
                continue
            units = []
            if is_epilogue(family_of(kernel)):
                units = [self.owner[p] for node in nodes for p in self.producers[node] if p in self.owner]
            elif family_of(kernel) == "Reshape":
                units = [reader[node] for node in nodes if node in reader]
            if units:
                self.give(nodes, max(units))

    def is_same_model(self) -> bool:
        """Half of the heavy layers of the larger side must have a match, and nearly all where names prove nothing."""
        units = [unit for unit in self.owned if is_heavy(family_of(self.kernels[unit]))]
        heavy = [index for index, node in enumerate(self.nodes) if is_heavy(node["op"])]
        if not units or not heavy:
            return 2 * sum(map(bool, self.owned.values())) >= len(self.owned) > 0
        names = [name for unit in units for name in self.kernels[unit]["sources"]]
        needed = 0.9 if sum(bool(_POSITIONAL.fullmatch(name)) for name in names) > 0.8 * len(names) else 0.5
        tied = sum(bool(self.owned[unit]) for unit in units)
        return tied >= needed * len(units) and sum(node in self.owner for node in heavy) >= needed * len(heavy)

    def _leader(self, unit: int) -> str:
        nodes = sorted(self.owned[unit])
        return layer_name(self.nodes[max(nodes, key=lambda node: prominence(self.nodes[node]["op"]))])

    def attributed(self) -> Record:
        by_source = {name: unit for unit in self.owned for name in self.kernels[unit]["sources"]}
        kernels: list[Kernel] = []
        following = None
        for kernel, unit in zip(reversed(self.kernels), reversed(self.unit), strict=True):
            if self.owned.get(unit):
                following = unit
                sources = list(dict.fromkeys(layer_name(self.nodes[node]) for node in sorted(self.owned[unit])))
                layer = self._leader(unit) if self.has_graph else kernel["layer"]
                kernels.append({**kernel, "sources": sources, "layer": layer})
                continue
            served = next((by_source[name] for name in kernel["sources"] if name in by_source), None)
            if served is None and self.record["imported"]["ordered"]:
                served = following
            serves = kernel["inserted"] and served is not None and self.owned[served]
            kernels.append({**kernel, "sources": [self._leader(served)] if serves and served is not None else []})
        return {**self.record, "kernels": kernels[::-1], "graph": self.reference["graph"]}


def _with_own_graph(record: Record) -> Record:
    """An imported run, with its layers as a chain. Of the layers in a kernel, the leaders have its kind."""
    ops: dict[str, str] = {}
    for kernel in (kernel for kernel in record["kernels"] if not kernel["inserted"]):
        leaders = leaders_of(kernel)
        for name in (*leaders[:1], *kernel["sources"]):
            ops.setdefault(name, family_of(kernel) if name in leaders else "Identity")
    stems = {name: _stems(name)[:3] if name.endswith("_nchwc") else [] for name in ops}
    uses = Counter(stem for own in stems.values() for stem in own)
    befores = ["", *ops] if record["imported"]["ordered"] else [""] * len(ops)
    nodes: list[Node] = [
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
    kernels: list[Kernel] = []
    following: list[str] = []
    for kernel in reversed(record["kernels"]):
        following = following if kernel["inserted"] else kernel["sources"][:1]
        lacks_layer = kernel["inserted"] and not kernel["sources"] and record["imported"]["ordered"]
        kernels.append({**kernel, "sources": following} if lacks_layer else kernel)
    return {**record, "kernels": kernels[::-1]}


def _attribute(record: Record, reference: Record) -> Record:
    claims = _Claims(record, reference)
    claims.by_name()
    claims.by_kernel_name()
    claims.by_edges()
    claims.by_order()
    claims.unnamed_fusions()
    claims.unnamed_light_layers()
    return claims.attributed() if claims.is_same_model() or not record["kernels"] else record


def attribute_imported(records: Sequence[Record]) -> list[Record]:
    """The records, each imported one with the graph and the layers of another. One of another model stays as it is."""
    if not any(record["kind"] == "imported" for record in records):
        return list(records)
    references = [record for record in records if record["graph"]["nodes"]]
    if not references:
        finest = max(records, key=lambda record: sum(not kernel["inserted"] for kernel in record["kernels"]))
        references = [_with_own_graph(finest)]
        records = [references[0] if record is finest else record for record in records]
    result = []
    for record in records:
        if record["kind"] == "imported" and not record["graph"]["nodes"]:
            runtime = record["settings"]["runtime"]
            likeliest = sorted(references, key=lambda other: other["settings"]["runtime"] != runtime)
            attempts = (_attribute(record, reference) for reference in likeliest)
            record = next((each for each in attempts if each["graph"]["nodes"]), record)
        result.append(record)
    return result
