"""Tab completion after %nbprofile."""

import glob
import os
from collections.abc import Callable, Sequence

from IPython.core.completer import SimpleCompletion, SimpleMatcherResult

from ..api import stored
from ..cli.parser import what_follows
from ..hosts import registry
from ..models.catalogue import DEMO_NAMES
from ..request.options import OPTIONS


def _paths(start: str) -> list[str]:
    full = os.path.expanduser(start)
    return [start + path[len(full) :] + "/" * os.path.isdir(path) for path in glob.glob(f"{glob.escape(full)}*")]


def _runs(start: str) -> list[str]:
    return [*(row[key] for row in stored.rows() for key in ("id", "name") if " " not in row[key]), *_paths(start)]


def _machines(start: str) -> list[str]:
    return ["local", *(entry.machine.name for entry in registry.entries())]


_VALUES: dict[str, Callable[[str], list[str]]] = {
    "models": lambda start: [*(f"demo:{name}" for name in DEMO_NAMES), *_paths(start)],
    "on": _machines,
    **dict.fromkeys(("run", "runs"), _runs),
    **dict.fromkeys(("output", "key"), _paths),
    **{name: _paths for name, option in OPTIONS.items() if option.names_files},
}


def _values(command: str, argument: str, start: str) -> Sequence[str]:
    """The values that an argument may have, where the parser does not list them."""
    if find := _machines if (command, argument) == ("machine", "name") else _VALUES.get(argument):
        return find(start)
    return OPTIONS[argument].choices() if argument in OPTIONS else ()


def _completions(words: list[str], start: str) -> list[str]:
    flag, equals, value = start.partition("=")
    if equals and flag.startswith("--"):
        return [f"{flag}={each}" for each in _completions([*words, flag], value)]
    offered, argument = what_follows(words)
    if argument and not start.startswith("-"):
        offered = list(argument.choices or _values(words[0], argument.dest, start) or offered)
    return [word for word in dict.fromkeys(offered) if word.startswith(start)]


def complete(typed: str) -> SimpleMatcherResult:
    """`typed` is the command's text up to the cursor."""
    words = typed.split()
    start = "" if typed[-1].isspace() else words.pop()
    completions = [SimpleCompletion(word, type="magic") for word in _completions(words, start)]
    return {"completions": completions, "matched_fragment": start, "suppress": True}
