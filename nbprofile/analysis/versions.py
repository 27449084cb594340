"""Pairs the layers of two models: the same one, two versions of one, or its quantized or converted form."""

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from .operations import family, is_heavy, prominence

Json = Mapping[str, Any]

# Exporters number such names, so a layer that is added shifts all the later ones.
_NUMBERED = re.compile(r"[A-Za-z:]*[_.]?\d+")
# How many layers may stand for one, as the five that a quantizer makes of a MatMul.
_MOST_PARTS = 8
_MOST_TO_DIFF = 3000


def _signatures(graph: Json) -> list[tuple[Any, ...]]:
    def weights(node: Json) -> tuple[int, ...]:
        return tuple(graph["tensors"].get(node["inputs"][1], (None, None))[1] or ()) if len(node["inputs"]) > 1 else ()

    return [(family(node["op"]), *(weights(node) if is_heavy(node["op"]) else ())) for node in graph["nodes"]]


def _by_name(base: Sequence[Json], other: Sequence[Json]) -> tuple[dict[int, int], set[int]]:
    """Positions in `base` by positions in `other`, and those of `other` that share only an output with their twin."""
    named = {node["name"]: index for index, node in enumerate(base)}
    pairs = {index: named[node["name"]] for index, node in enumerate(other) if node["name"] in named}
    taken = set(pairs.values())
    writers = {name: index for index, node in enumerate(base) if index not in taken for name in node["outputs"] if name}
    replaced = set()
    for index, node in enumerate(other):
        if index not in pairs:
            twin = next(
                (writers[name] for name in (*node["outputs"], *node.get("aliases", ())) if name in writers), None
            )
            if twin is not None:
                pairs[index] = twin
                replaced.add(index)
    return pairs, replaced


def _by_order(base: Sequence[tuple[Any, ...]], other: Sequence[tuple[Any, ...]]) -> dict[int, int] | None:
    shorter = min(len(base), len(other))
    head = next((count for count in range(shorter) if base[count] != other[count]), shorter)
    tail = next((count for count in range(shorter - head) if base[-1 - count] != other[-1 - count]), shorter - head)
    left, right = base[head : len(base) - tail], other[head : len(other) - tail]
    if min(len(left), len(right)) > _MOST_TO_DIFF:
        return None
    pairs = {index: index for index in range(head)}
    pairs.update({len(other) - count: len(base) - count for count in range(1, tail + 1)})
    for _, a, a_end, b, b_end in difflib.SequenceMatcher(None, left, right, autojunk=False).get_opcodes():
        # The same operations with other weights are layers that were changed.
        if [signature[0] for signature in left[a:a_end]] == [signature[0] for signature in right[b:b_end]]:
            pairs.update({head + b + step: head + a + step for step in range(b_end - b)})
    return pairs


def _absorb(nodes: Sequence[Json], keys: dict[int, str], replaced: set[int]) -> None:
    """A layer with no twin, on its way to a tensor that both models have, is a part of what replaced another."""
    reach: dict[str, tuple[int, str]] = {}
    for index in reversed(range(len(nodes))):
        ahead = None
        if index in replaced:
            ahead = (0, keys[index])
        elif index not in keys:
            ahead = min((reach[name] for name in nodes[index]["outputs"] if name in reach), default=None)
            if ahead:
                keys[index] = ahead[1]
        if ahead and ahead[0] < _MOST_PARTS:
            reach.update(dict.fromkeys(nodes[index]["inputs"], (ahead[0] + 1, ahead[1])))


def _layer(node: Json) -> str:
    return str(node.get("part_of", node["name"]))


def _is_alike(base: Json, other: Json, pairs: Mapping[int, int]) -> bool:
    def real(node: Json) -> bool:
        return prominence(node["op"]) > 0

    least = min(sum(map(real, graph["nodes"])) for graph in (base, other))
    return bool(pairs) and 2 * sum(real(base["nodes"][twin]) for twin in pairs.values()) >= least


def same_layers(base: Json, other: Json) -> bool:
    first, second = base["nodes"], other["nodes"]
    return len(first) == len(second) and all(
        a["name"] == b["name"] and a["op"] == b["op"] for a, b in zip(first, second, strict=True)
    )


def pair_layers(base: Json, other: Json) -> tuple[dict[str, list[str]], dict[str, str]] | None:
    """The baseline's layers that each layer of `other` stands for, and the baseline's that were replaced as one.

    None if the models are unrelated.
    """
    first, second = base["nodes"], other["nodes"]
    pairs, replaced = _by_name(first, second)
    if 2 * sum(bool(_NUMBERED.fullmatch(node["name"])) for node in second) > len(second):
        left, right = _signatures(base), _signatures(other)
        named = [(index, twin) for index, twin in pairs.items() if index not in replaced]
        if (
            not _is_alike(base, other, pairs)
            or sum(right[index] != left[twin] for index, twin in named) > len(named) / 20
        ):
            ordered = _by_order(left, right)
            if ordered is not None:
                pairs, replaced = ordered, set()
                heavy = [(index, twin) for index, twin in pairs.items() if is_heavy(second[index]["op"])]
                # Any two networks have a run of convolutions and activations in common, but not their weights' shapes.
                if 3 * sum(right[index] == left[twin] for index, twin in heavy) < len(heavy):
                    return None
    if not _is_alike(base, other, pairs):
        return None

    keys = {index: _layer(first[twin]) for index, twin in pairs.items()}
    _absorb(second, keys, replaced)
    twins = {twin: _layer(first[twin]) for twin in pairs.values()}
    base_keys = dict(twins)
    _absorb(first, base_keys, {pairs[index] for index in replaced})
    stands_for = defaultdict(list)
    for index, key in keys.items():
        stands_for[_layer(second[index])].append(key)
    return dict(stands_for), {_layer(first[index]): key for index, key in base_keys.items() if index not in twins}
