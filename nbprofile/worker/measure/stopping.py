"""Decides when another round would add too little."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

LEAST_ROUNDS = 3
MOST_ROUNDS = 10
# Per variant. No round starts that would end after it.
CAP_S = 9.0
_TIGHT = 0.03
# Student's t at 97.5%, from 2 to 9 degrees of freedom.
_T = (4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)

# For each round, the median latency of each turn.
Rounds = Sequence[Sequence[float]]


def _half_width(logs: Sequence[float]) -> float:
    return _T[min(len(logs), MOST_ROUNDS) - 3] * statistics.stdev(logs) / math.sqrt(len(logs))


def is_tight(rounds: Rounds) -> bool:
    """Whether the latency's 95% interval is within 3%."""
    return _half_width([math.log(statistics.median(turns)) for turns in rounds]) <= _TIGHT


def is_decided(baseline: Rounds, other: Rounds) -> bool:
    """Whether the ratio's interval is within 3%, or within a fifth of a large difference."""
    logs = [statistics.median(math.log(b / a) for a, b in zip(*pair)) for pair in zip(baseline, other)]
    return _half_width(logs) <= max(_TIGHT, abs(statistics.fmean(logs)) / 5)
