"""How far one run's outputs are from another's."""

import math

import numpy as np

from ...record.schema import Record
from ...worker.shared.measurements import Output


def _distance(base: Output, other: Output) -> float:
    if base["size"] == other["size"] and base["sketch"] is None:
        return math.nan
    if base["size"] != other["size"] or len(base["sketch"] or ()) != len(other["sketch"] or ()):
        return math.inf
    apart = float(np.linalg.norm(np.subtract(base["sketch"] or [], other["sketch"] or [])))
    return apart and apart / (float(np.linalg.norm(base["sketch"] or [])) or math.ulp(apart))


def output_error(base: Record, other: Record) -> float:
    """The distance of the outputs from the baseline's, relative to their size, for the output where it is largest.

    NaN where the inputs differed. Infinite where the outputs differ in size, or only the baseline's are finite.
    """
    for first in base.get("fingerprints", ()):
        for second in other.get("fingerprints", ()):
            if first["inputs"] == second["inputs"] and first["outputs"]:
                if len(first["outputs"]) != len(second["outputs"]):
                    return math.inf
                named = {output["name"]: output for output in second["outputs"]}
                by_name = all(output["name"] in named for output in first["outputs"])
                matching = [named[output["name"]] for output in first["outputs"]] if by_name else second["outputs"]
                distances = [d for d in map(_distance, first["outputs"], matching) if not math.isnan(d)]
                return max(distances, default=math.nan)
    return math.nan
