"""The regression gate."""

import statistics
from collections.abc import Sequence

from ..record.errors import Error
from ..record.fileformat import Record
from .advice import is_busy
from .comparing import Compared
from .explanation import leading_layers
from .phrases import ms
from .ratios import obstacle

_CALM_TURNS = 3
# What still differs between the calmest turns of two runs of one model.
_CALM_DRIFT = 1.2
_IDENTITY = (
    ("model", "runtime", "device", "batch"),
    ("precision", "hint", "streams", "threads", "shapes", "config", "on", "mode"),
)


def _counterpart(record: Record, baselines: Sequence[Record]) -> Record:
    """Among several baselines, the one that was measured like this run."""

    def agreement(base: Record) -> int:
        settings, options = _IDENTITY
        same_settings = sum(base["settings"][key] == record["settings"][key] for key in settings)
        return same_settings + sum(base["options"].get(key) == record["options"].get(key) for key in options)

    return max(baselines, key=agreement)


def _calm(record: Record) -> tuple[float, float] | None:
    """The latency in a run's fastest turns, and the yardstick's time around them."""
    turns = [turn for measured in record["rounds"] for turn in measured["turns"]]
    if not turns or not all("yardstick_ms" in turn for turn in turns):
        return None
    fastest = sorted((statistics.median(turn["latency_ms"]), turn["yardstick_ms"]) for turn in turns)[:_CALM_TURNS]
    return statistics.median(pair[0] for pair in fastest), statistics.median(pair[1] for pair in fastest)


def _in_calm_turns(base: Record, new: Record) -> tuple[float, str] | None:
    """The least ratio that two runs' calmest turns show, in figures and words.

    A shared machine's speed can swing threefold between runs, and their medians with it. Noise only ever adds time,
    so the fastest turns are much steadier, and the yardstick tells if even those met a slower machine.
    """
    before, after = _calm(base), _calm(new)
    alike = all(base["environment"].get(key) == new["environment"].get(key) for key in ("cpu", "python"))
    if not (before and after and alike) or is_busy(new) or min(len(base["rounds"]), len(new["rounds"])) < 2:
        return None
    value, machine = after[0] / before[0], max(1.0, after[1] / before[1])
    low = value / machine / _CALM_DRIFT
    slower = f", on a machine {machine:.2f} times as slow" if machine > 1.05 else ""
    return low, f"{value:.2f} times the baseline's latency in their calmest turns{slower} (at least {low:.2f})"


def check(
    baselines: Sequence[Record], candidates: Sequence[tuple[str, Record]], allowed: float
) -> tuple[bool, list[str]]:
    """Whether a candidate is shown to be slower than `allowed` lets it be, and a line on each candidate."""
    if not candidates:
        raise Error("--fail-slower needs a baseline and a run to check. Pass two runs or files.")
    tripped, lines = False, []
    for label, record in candidates:
        base = _counterpart(record, baselines)
        if reason := obstacle(base, record):
            raise Error(f"--fail-slower cannot judge {label}: {reason}. Measure both with `nbprofile run`.")
        compared = Compared([base, record], [None, None])
        side = compared.sides[1]
        found = compared.ratios[side.label]
        figures = f"{found.value:.2f} times the baseline's latency ({found.low:.2f} to {found.high:.2f})"
        low, figures = (None if found.took_turns else _in_calm_turns(base, record)) or (found.low, figures)
        if low > 1 + allowed:
            tripped = True
            layers = ", ".join(f"{name} (+{ms(lost)})" for name, lost in leading_layers(side, compared.alignment))
            lines.append(
                f"FAILED: {label} is more than {allowed * 100:g}% slower: {figures}. Layers: {layers or 'none'}."
            )
        else:
            lines.append(f"Passed: {label} is not shown to be more than {allowed * 100:g}% slower: {figures}.")
        caveats = ("unrelated_models", "different_environment")
        lines += [f"{label}: {advice.message}" for _, advice in compared.findings if advice.kind in caveats]
    return tripped, lines
