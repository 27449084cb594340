"""Finds which of the model's own layers each kernel computes.

Runtimes name only some of them: a fused convolution often lists its bias and activation, but not the Conv itself.
So names give the first claims, and the two graphs' edges decide the rest.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from ...record.schema import Kernel
from ...worker.shared.measurements import Graph, Node
from ...worker.shared.operations import TRANSFERS, family, has_body, is_epilogue, is_heavy, layer_name, prominence
from ..phrases import listing
from .names import stems_of

_GENERATED = re.compile(r"[A-Z][A-Za-z0-9]*_\d+(_\w+)?")
# How many layers a search from a kernel's inputs may pass.
_REACH = 64


def _names_of(node: Node) -> list[str]:
    return [*node.get("aliases", ()), *node["outputs"], node["name"]]


class _Claims:
    """Which kernel computes which node, as far as the steps so far have found. Both are known by their positions."""

    def __init__(self, kernels: Sequence[Kernel], graph: Graph) -> None:
        self.kernels, self.nodes = kernels, graph["nodes"]
        self._tensors, inputs = graph["tensors"], set(graph["inputs"])
        writer = {name: index for index, node in enumerate(self.nodes) for name in node["outputs"] if name}
        outermost = [(index, node) for index, node in enumerate(self.nodes) if "inside" not in node]
        aliases = {name: index for index, node in outermost for name in node.get("aliases", ())}
        self._writer = writer
        self._named = {**aliases, **writer, **{node["name"]: index for index, node in enumerate(self.nodes)}}
        self._has_commas = any("," in name for name in self._named)
        self._inputs = inputs
        # No kernel spans the edge of a body, so only edges within one count.
        scopes = [node.get("inside") for node in self.nodes]
        self.producers = [
            list(dict.fromkeys(writer[n] for n in node["inputs"] if n in writer and scopes[writer[n]] == scope))
            for node, scope in zip(self.nodes, scopes, strict=True)
        ]
        self._bodies: dict[str | None, list[int]] = defaultdict(list)
        for index, scope in enumerate(scopes):
            self._bodies[scope].append(index)
        self.consumers: list[list[int]] = [[] for _ in self.nodes]
        for index, producers in enumerate(self.producers):
            for producer in producers:
                self.consumers[producer].append(index)
        self.entries = [
            index for index, node in enumerate(self.nodes) if not scopes[index] and inputs.intersection(node["inputs"])
        ]
        self.owners: list[list[int]] = [[] for _ in self.nodes]
        self.owned: list[list[int]] = [[] for _ in kernels]
        # The kernels that each one reads from, looking through inserted ones.
        self.feeders: list[set[int]] = []
        for index, kernel in enumerate(kernels):
            earlier = [other for other in kernel["reads"] if other < index]
            self.feeders.append(set().union(*(self.feeders[k] if kernels[k]["inserted"] else {k} for k in earlier)))

    def give(self, node: int, kernel: int) -> None:
        if kernel not in self.owners[node]:
            self.owners[node].append(kernel)
            self.owned[kernel].append(node)

    def _lookup(self, name: str) -> int | None:
        if name in self._named:
            return self._named[name]
        if name in self._inputs or name in self._tensors or _GENERATED.fullmatch(name):
            return None
        for stem in stems_of(name):
            if stem in self._named:
                return self._named[stem]
            if stem in self._inputs or stem in self._tensors:
                break
        return None

    def _whole_names(self, pieces: Sequence[str]) -> Iterator[str]:
        """OpenVINO joins names with commas, also those that hold one."""
        start = 0
        while start < len(pieces):
            ends = range(min(len(pieces), start + 8), start + 1, -1) if self._has_commas else ()
            end = next((end for end in ends if ",".join(pieces[start:end]) in self._named), start + 1)
            yield ",".join(pieces[start:end])
            start = end

    def _body_of(self, index: int) -> list[int]:
        """The layers of the body that a kernel is in. Its outer kernel comes after it, unless that was unrolled."""
        kernel = self.kernels[index]
        if "inside" not in kernel:
            return []
        later = (at for at in range(index + 1, len(self.kernels)) if has_body(self.kernels[at]["op"]))
        outer = next((at for at in later if self.kernels[at]["name"] == kernel["inside"]), None)
        nodes = [self._named.get(kernel["inside"])] if outer is None else self.owned[outer]
        return [
            inner
            for node in nodes
            for inner in (() if node is None else self._bodies[self.nodes[node]["name"]])
            if kernel.get("branch") in (None, self.nodes[inner].get("branch"))
        ]

    def _by_own_names(self, index: int) -> None:
        kernel, body = self.kernels[index], self._body_of(index)
        # Bodies may use the same names as each other, and as the model around them.
        local = {name: node for node in body for name in _names_of(self.nodes[node])}
        names = (*self._whole_names(kernel["origins"]), kernel["name"])
        nodes = [local[name] if name in local else self._lookup(name) for name in names]
        for node in (*nodes, *(local.get(name, self._writer.get(name)) for name in kernel.get("writes", ()))):
            if node is not None and (node in body or not body):
                self.give(node, index)

    def by_name(self) -> None:
        in_bodies = [index for index, kernel in enumerate(self.kernels) if "inside" in kernel]
        others = [index for index, kernel in enumerate(self.kernels) if "inside" not in kernel]
        # Backwards, each outer kernel comes before those of its body.
        for index in (*others, *reversed(in_bodies)):
            if not self.kernels[index]["inserted"]:
                self._by_own_names(index)
        for index, kernel in enumerate(self.kernels):
            # A reorder that restores one of the model's tensors tells how far the kernel before it went.
            if kernel["inserted"] and len(self.feeders[index]) == 1:
                for node in map(self._writer.get, kernel.get("writes", ())):
                    if node is not None and not self.owners[node]:
                        self.give(node, *self.feeders[index])

    def _lacks_kernel(self, node: int) -> bool:
        kernels = [self.kernels[kernel]["op"] for kernel in self.owners[node]]
        return is_heavy(self.nodes[node]["op"]) and not any(is_heavy(op) or op == "Subgraph" for op in kernels)

    def _entries_for(self, kernel: int) -> list[int]:
        """The first layers of the model, or of the body that the kernel is in."""
        if "inside" not in self.kernels[kernel]:
            return self.entries
        return [node for node in self._body_of(kernel) if not self.producers[node]]

    def by_position(self) -> None:
        """A kernel that has only generated names takes the first free layer of its kind after its inputs."""
        for index, kernel in enumerate(self.kernels):
            if self.owned[index] or kernel["inserted"]:
                continue
            starts = [c for feeder in self.feeders[index] for node in self.owned[feeder] for c in self.consumers[node]]
            reached = [node for node in dict.fromkeys(starts or self._entries_for(index)) if not self.owners[node]]
            # The steps that prepare a heavy layer's inputs may have taken its name.
            reached += [
                node for feeder in self.feeders[index] for node in self.owned[feeder] if self._lacks_kernel(node)
            ]
            kinds = {family(name.partition("_")[0]) for name in kernel["origins"]} | {family(kernel["op"])}
            for node in reached:
                if family(self.nodes[node]["op"]) in kinds:
                    self.give(node, index)
                    break
                if len(reached) < _REACH and not is_heavy(self.nodes[node]["op"]):
                    reached += [
                        other for other in self.consumers[node] if not self.owners[other] and other not in reached
                    ]

    def renamed_epilogues(self) -> None:
        """A kernel may list a fused activation only under a generated name, such as Sigmoid_12."""
        for index, kernel in enumerate(self.kernels):
            kinds = {family(name.partition("_")[0]) for name in kernel["origins"] if name not in self._named}
            reached = [other for node in self.owned[index] for other in self.consumers[node]] if kinds else []
            for node in reached:
                kind = family(self.nodes[node]["op"])
                if not self.owners[node] and kind == "Reshape":
                    reached += self.consumers[node]
                elif not self.owners[node] and kind in kinds and is_epilogue(kind) and len(self.producers[node]) == 1:
                    self.give(node, index)
        self._certain = [bool(owners) for owners in self.owners]

    def _writes_model_tensor(self, kernel: int) -> bool:
        """Whether a kernel is known to write one of the model's tensors, so that nothing after it can be fused in."""
        return any(name in self._writer for name in self.kernels[kernel].get("writes", ()))

    def epilogues(self) -> None:
        """An activation or a sum goes to the convolution before it, if that kernel reads all that the layer needs."""
        for index, node in enumerate(self.nodes):
            producers = self.producers[index]
            if self.owners[index] or not is_epilogue(node["op"]) or not all(self.owners[p] for p in producers):
                continue
            for producer in producers:
                kernel = self.owners[producer][-1]
                others = [self.owners[other] for other in producers if other != producer]
                if (
                    self._can_absorb(kernel, producer)
                    and all(kernel in owners or self.feeders[kernel].intersection(owners) for owners in others)
                    and not any(self._reads_all(c, producers, kernel) for c in self.consumers[index])
                ):
                    self.give(index, kernel)
                    break

    def _can_absorb(self, kernel: int, last: int) -> bool:
        if self._writes_model_tensor(kernel):
            return False
        described = self.kernels[kernel]
        unnamed = "writes" in described or any(name not in self._named for name in described["origins"])
        return unnamed and all(
            self.owners[c] == [kernel] or is_epilogue(self.nodes[c]["op"]) for c in self.consumers[last]
        )

    def _reads_all(self, consumer: int, producers: Sequence[int], rival: int) -> bool:
        """Whether the next layer's kernel reads both sides of a sum, and so computes it."""
        return len(producers) > 1 and any(
            kernel != rival and all(self.feeders[kernel].intersection(self.owners[p]) for p in producers)
            for kernel in self.owners[consumer]
        )

    def biases_and_parts(self) -> None:
        """A bias, or the rest of a layer that a converter split, stays with the kernel before it."""
        for index, node in enumerate(self.nodes):
            if not self.owners[index] and len(self.producers[index]) == 1:
                (producer,) = self.producers[index]
                before, kernels = self.nodes[producer], self.owners[producer]
                is_bias = family(node["op"]) == "Add" and is_heavy(before["op"]) and len(self.consumers[producer]) == 1
                is_rest = layer_name(node) == layer_name(before) and not is_heavy(node["op"])
                if kernels and not self._writes_model_tensor(kernels[-1]) and (is_bias or is_rest):
                    self.give(index, kernels[-1])

    def to_consumers(self) -> None:
        for index in reversed(range(len(self.nodes))):
            candidates = [kernel for consumer in self.consumers[index] for kernel in self.owners[consumer]]
            if candidates and not self.owners[index]:
                heavy = [kernel for kernel in candidates if is_heavy(self.kernels[kernel]["op"])]
                self.give(index, (heavy if heavy and is_heavy(self.nodes[index]["op"]) else candidates)[0])

    def merged_convolutions(self) -> None:
        """Of convolutions that compute the same, a runtime runs one. The others go to its kernel."""
        kinds: list[int] = []
        alike = defaultdict(list)
        for index, node in enumerate(self.nodes):
            reads = [
                kinds[self._writer[n]] if n in self._writer else n if n in self._inputs else str(self._tensors.get(n))
                for n in node["inputs"]
            ]
            kinds.append(hash((node["op"], *reads, str(self._tensors.get(node["outputs"][0])))))
            # A layer of a branch that was not taken is no duplicate.
            if family(node["op"]) == "Conv" and (self.owners[index] or "inside" not in node):
                alike[kinds[-1]].append(index)

        def is_run(node: int) -> bool:
            """A kernel computes the last of the convolutions that it was given."""
            return any(
                family(self.kernels[kernel]["op"]) == "Conv"
                and node == max(other for other in self.owned[kernel] if family(self.nodes[other]["op"]) == "Conv")
                for kernel in self.owners[node]
            )

        for nodes in (nodes for nodes in alike.values() if len(nodes) > 1):
            running = list(filter(is_run, nodes))
            for merged in (node for node in nodes if running and node not in running and not self._certain[node]):
                if any(self.kernels[kernel].get("compiled") for kernel in self.owners[merged]):
                    continue
                for kernel in self.owners[merged]:
                    self.owned[kernel].remove(merged)
                self.owners[merged] = []
                self.give(merged, self.owners[running[0]][0])

    def fused_depthwise(self) -> None:
        """OpenVINO may fuse a depthwise convolution into the one before it, and names it in neither kernel."""
        for kernel, nodes in enumerate(self.owned):
            convs = sorted(node for node in nodes if family(self.nodes[node]["op"]) == "Conv")
            if self.kernels[kernel].get("compiled"):
                continue
            if len(convs) != 2 or self._certain[convs[0]] or len(self.producers[convs[0]]) != 1:
                continue
            moved, before = [convs[0]], self.owners[self.producers[convs[0]][0]]
            while len(after := self.consumers[moved[-1]]) == 1 and after[0] in nodes and after[0] != convs[1]:
                moved.append(after[0])
            if after == [convs[1]] and before and family(self.kernels[before[-1]]["op"]) == "Conv":
                for node in moved:
                    nodes.remove(node)
                    self.owners[node].remove(kernel)
                    self.give(node, before[-1])

    def to_producers(self) -> None:
        for index, producers in enumerate(self.producers):
            candidates = [kernel for producer in producers for kernel in self.owners[producer]]
            if candidates and not self.owners[index]:
                self.give(index, max(candidates))

    def whole_bodies(self) -> None:
        """Where a loop or a branch has no kernels for its body, its own kernel computes all of that."""
        # An outer layer stands after its body.
        for index in reversed(range(len(self.nodes))):
            body = self._bodies[self.nodes[index]["name"]]
            if not any(self.owners[node] for node in body):
                for kernel in self.owners[index] if body else ():
                    if has_body(self.kernels[kernel]["op"]) or self.kernels[kernel].get("compiled"):
                        for node in body:
                            self.give(node, kernel)

    def _copied_for(self, kernel: Kernel) -> int | None:
        """The kernel that first reads the tensor which a transfer brings, or that writes the one which it takes."""
        side: Literal["inputs", "outputs"] = "inputs" if kernel["op"] == "CopyToDevice" else "outputs"
        names = set(kernel["origins"])
        touching = (owners for node, owners in zip(self.nodes, self.owners, strict=True) if names & {*node[side]})
        return min((kernel for owners in touching for kernel in owners), default=None)

    def leading(self, kernel: int) -> int:
        kind = family(self.kernels[kernel]["op"])

        def rank(node: int) -> tuple[bool, bool, bool, int, int]:
            op = self.nodes[node]["op"]
            return family(op) == kind, is_heavy(op), self._certain[node] and prominence(op) > 0, prominence(op), -node

        return max(self.owned[kernel], key=rank)

    def served(self) -> dict[int, int]:
        """For each kernel that computes no layer, the kernel that needs its result, or else the one before it."""
        readers = defaultdict(list)
        for index, kernel in enumerate(self.kernels):
            for other in kernel["reads"]:
                readers[other].append(index)
        served = {index: index for index, nodes in enumerate(self.owned) if nodes}
        for index, kernel in enumerate(self.kernels):
            if kernel["op"] in TRANSFERS and (found := self._copied_for(kernel)) is not None:
                served[index] = found
        for order, neighbours in (
            (reversed(range(len(self.kernels))), readers.__getitem__),
            (range(len(self.kernels)), lambda index: self.kernels[index]["reads"]),
        ):
            for index in order:
                found = next((served[other] for other in neighbours(index) if other in served), None)
                if found is not None:
                    served.setdefault(index, found)
        return served


def _is_added(kernel: Kernel, names: set[str], constants: set[str]) -> bool:
    """ONNX Runtime does not mark the transposes that it adds, nor the kernels that only prepare weights."""
    if not kernel.get("writes") or kernel["name"] in names:
        return False
    return (kernel["op"] == "Transpose" and kernel["name"].startswith("Transpose")) or constants.issuperset(
        kernel["writes"]
    )


def attribute(kernels: Sequence[Kernel], graph: Graph) -> list[Kernel]:
    """The kernels, each with its `sources` and with a `layer` name that is the same in every process."""
    names = {node["name"] for node in graph["nodes"]}
    constants = set(graph["tensors"]).difference(*(node["outputs"] for node in graph["nodes"]))
    kernels = [{**kernel, "inserted": True} if _is_added(kernel, names, constants) else kernel for kernel in kernels]
    claims = _Claims(kernels, graph)
    claims.by_name()
    claims.by_position()
    claims.renamed_epilogues()
    claims.epilogues()
    claims.biases_and_parts()
    claims.to_consumers()
    claims.merged_convolutions()
    claims.fused_depthwise()
    claims.to_producers()
    claims.whole_bodies()
    served, nodes = claims.served(), claims.nodes
    leaders = {index: claims.leading(index) for index, owned in enumerate(claims.owned) if owned}

    tensors = {*graph["inputs"], *graph["tensors"]}
    result: list[Kernel] = []
    taken: Counter[tuple[str, str | None]] = Counter()
    for index, kernel in enumerate(kernels):
        if index in leaders:
            name = layer_name(nodes[leaders[index]])
            heavy_owners = [other for other in claims.owners[leaders[index]] if is_heavy(kernels[other]["op"])]
            name += f" ({kernel['op']})" if heavy_owners and index not in heavy_owners else ""
            sources = list(dict.fromkeys(layer_name(nodes[node]) for node in sorted(claims.owned[index])))
        elif index in served:
            sources = [layer_name(nodes[leaders[served[index]]])]
            name = f"{sources[0]} ({kernel['op']})"
        else:
            name, sources = kernel["name"], []
        if kernel["op"] in TRANSFERS and (copied := [each for each in kernel["origins"] if each in tensors]):
            name = f"{listing(copied)} ({kernel['op']})"
        taken[name, kernel.get("phase")] += 1
        layer = name if (times := taken[name, kernel.get("phase")]) == 1 else f"{name} #{times}"
        inserted = kernel["inserted"] or (index not in leaders and prominence(kernel["op"]) == 0)
        op = nodes[leaders[served[index]]]["op"] if index in served else kernel["op"]
        result.append({**kernel, "layer": layer, "sources": sources, "inserted": inserted, "family": family(op)})
    return result
