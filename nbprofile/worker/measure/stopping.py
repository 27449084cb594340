"""Decides when another round would add too little."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from ..shared.intervals import half_width

LEAST_ROUNDS = 3
MOST_ROUNDS = 10
# Per variant. No round starts that would end after it.
CAP_S = 9.0
_TIGHT = 0.03

# For each round, the median latency of each turn.
Rounds = Sequence[Sequence[float]]


def is_tight(rounds: Rounds) -> bool:
    """Whether the latency's 95% interval is within 3%."""
    return half_width([math.log(statistics.median(turns)) for turns in rounds]) <= _TIGHT


def is_decided(baseline: Rounds, other: Rounds) -> bool:
    """Whether the ratio's interval is within 3%, or within a fifth of a large difference."""
    logs = [statistics.median(math.log(b / a) for a, b in zip(*pair)) for pair in zip(baseline, other)]
    return half_width(logs) <= max(_TIGHT, abs(statistics.fmean(logs)) / 5)
