"""The regression gate."""

from collections.abc import Sequence

from ..record.errors import Error
from ..record.fileformat import Record
from .comparing import Compared
from .explanation import leading_layers
from .phrases import ms

_IDENTITY = (
    ("model", "runtime", "device", "batch"),
    ("precision", "hint", "streams", "threads", "shapes", "config", "on"),
)


def _counterpart(record: Record, baselines: Sequence[Record]) -> Record:
    """Among several baselines, the one that was measured like this run."""

    def agreement(base: Record) -> int:
        settings, options = _IDENTITY
        same_settings = sum(base["settings"][key] == record["settings"][key] for key in settings)
        return same_settings + sum(base["options"].get(key) == record["options"].get(key) for key in options)

    return max(baselines, key=agreement)


def check(
    baselines: Sequence[Record], candidates: Sequence[tuple[str, Record]], allowed: float
) -> tuple[bool, list[str]]:
    """Whether a candidate is shown to be slower than `allowed` lets it be, and a line on each candidate."""
    if not candidates:
        raise Error("--fail-slower needs a baseline and a run to check. Pass two runs or files.")
    tripped, lines = False, []
    for label, record in candidates:
        compared = Compared([_counterpart(record, baselines), record], [None, None])
        side = compared.sides[1]
        found = compared.ratios[side.label]
        figures = f"{found.value:.2f} times the baseline's latency ({found.low:.2f} to {found.high:.2f})"
        if found.low > 1 + allowed:
            tripped = True
            layers = ", ".join(f"{name} (+{ms(lost)})" for name, lost in leading_layers(side, compared.alignment))
            lines.append(
                f"FAILED: {label} is more than {allowed * 100:g}% slower: {figures}. Layers: {layers or 'none'}."
            )
        else:
            lines.append(f"Passed: {label} is not shown to be more than {allowed * 100:g}% slower: {figures}.")
    return tripped, lines
