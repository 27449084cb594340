"""Places a run's kernels on a grid, with every kernel below those that it reads from."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple


class Cell(NamedTuple):
    row: int
    column: int


def _rows(reads: Sequence[Sequence[int]]) -> list[int]:
    rows: list[int] = []
    for producers in reads:
        rows.append(max((rows[producer] + 1 for producer in producers), default=0))
    # A kernel without producers would stand at the top, far from where it is needed.
    needed: dict[int, int] = {}
    for node, producers in enumerate(reads):
        for producer in producers:
            needed[producer] = min(needed.get(producer, rows[node]), rows[node])
    return [needed[node] - 1 if not reads[node] and node in needed else row for node, row in enumerate(rows)]


def place(reads: Sequence[Sequence[int]]) -> list[Cell]:
    """`reads` holds each node's producers, which come before it. The longest path runs down the first column."""
    rows, remaining = _rows(reads), [0] * len(reads)
    for node in reversed(range(len(reads))):
        for producer in reads[node]:
            remaining[producer] = max(remaining[producer], remaining[node] + 1)
    columns = [0] * len(reads)
    taken: dict[int, set[int]] = defaultdict(set)
    for node in sorted(range(len(reads)), key=lambda node: (rows[node], -remaining[node])):
        wanted = min((columns[producer] for producer in reads[node]), default=0) if taken[rows[node]] else 0
        columns[node] = next(column for column in count(wanted) if column not in taken[rows[node]])
        taken[rows[node]].add(columns[node])
    return list(map(Cell, rows, columns))
