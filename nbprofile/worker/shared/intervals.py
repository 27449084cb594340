"""Student's t, without SciPy."""

import math
import statistics
from collections.abc import Sequence

# The 97.5% quantile for 1 to 9 degrees of freedom.
_TABLE = (12.7062, 4.30265, 3.18245, 2.77645, 2.57058, 2.44691, 2.36462, 2.30600, 2.26216)
_Z = 1.959964


def t_975(freedom: float) -> float:
    """The factor of a 95% interval. Below ten, fractional degrees of freedom are rounded down, which widens it."""
    if freedom < len(_TABLE) + 1:
        return _TABLE[max(1, int(freedom + 1e-9)) - 1]
    # The Cornish-Fisher expansion around the normal quantile.
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def half_width(values: Sequence[float]) -> float:
    """Half of the 95% interval of the values' mean. One value has none."""
    if len(values) < 2:
        return math.nan
    return t_975(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
