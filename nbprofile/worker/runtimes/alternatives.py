"""When a runtime cannot load a model, finds out whether another one can."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from .. import runtimes
from ..measure.commands import TryLoading
from ..measure.process import Budget, Child
from ..protocol import Failure
from ..shared.messages import Variant
from ..shared.runtime_table import BUILT_IN
from ..shared.runtimes import readers_of

# An error does not wait longer than this for each trial.
_TRIAL_S = 30.0


def _loads(runtime: str, variant: Variant) -> bool | None:
    """Whether it loads the model, or None if that takes too long. The trial may crash, so it has its own process."""
    budget = Budget(min(_TRIAL_S, (variant.get("timeout") or 4 * _TRIAL_S) / 4))
    with closing(Child(Path(variant.get("folder") or tempfile.gettempdir()), {}, budget)) as child:
        try:
            child.ask(TryLoading(runtime, variant))
        except Failure:
            return False if budget.left_s() else None
    return True


def _with_alternative(refusal: runtimes.Refusal, variant: Variant) -> str:
    own, readers = variant["runtime"], readers_of(variant["format"], Path(variant["model"]).suffix)
    # Only ours are sure to have a `load_plainly`.
    other = next((row.name for row in readers if row.name != own and row in BUILT_IN), None)
    # Extensions are built for one runtime.
    if not other or variant.get("extensions"):
        return str(refusal)
    if _loads(own, variant) is not False:
        # The fault lies with the options or the device.
        return str(refusal)
    if other not in runtimes.installed_runtimes():
        # On another machine, a runtime is installed when it is asked for.
        first = "install it and " if variant.get("on", "local") == "local" else ""
        untried = f"{other} reads this format too, but is not installed there, so it was not tried"
        return f'{refusal} {untried}: {first}pass runtime="{other}".'
    return {
        True: f'{refusal.cause} {other} can load it: pass runtime="{other}".',
        False: f"{refusal} {other} cannot load it either.",
        None: f'{refusal} {other} reads this format too, but took too long to try: pass runtime="{other}".',
    }[_loads(other, variant)]


@contextmanager
def named_on_failure(variant: Variant) -> Iterator[None]:
    """If the runtime refuses the model in this block, the error says which other runtime takes it."""
    try:
        yield
    except runtimes.Refusal as refusal:
        raise Failure(_with_alternative(refusal, variant)) from refusal
