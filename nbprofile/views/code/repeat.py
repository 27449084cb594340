"""The Python and the command that repeat a measurement."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...record.schema import Entry, Record
from ...request.options import DEFAULTS, OPTIONS
from ...request.request import condense
from ...storage import privacy, results
from ..data import Data, RunData

_IMPORT = "import nbprofile as nbp\n\n"
_WIDTH = 96
# These defaults go without saying. The device and the runtime are always named.
_IMPLIED = {name: DEFAULTS[name] for name in ("on", "seed")}


class Name(str):
    """A variable, which stands in the code without quotes."""

    __repr__ = str.__str__


def python(function: str, arguments: Mapping[str, Any], into: str = "result") -> str:
    """A call of one of our functions, after its import. `arguments` holds the `model` too."""
    words = [repr(arguments["model"])] if "model" in arguments else []
    for name, value in arguments.items():
        if name != "model" and _IMPLIED.get(name) != value:
            listed = name == "variants" and len(repr(value)) > _WIDTH - 14
            text = "[\n" + "".join(f"        {point!r},\n" for point in value) + "    ]" if listed else repr(value)
            words.append(f"{name}={text}")
    line = f"{into} = nbp.{function}({', '.join(words)})"
    if len(line) > _WIDTH:
        line = f"{into} = nbp.{function}(\n" + "".join(f"    {word},\n" for word in words) + ")"
    return _IMPORT + line


def repeating(records: Sequence[Entry]) -> str | None:
    """The Python that measures these runs and failed variants again. None if no call of ours made one of them."""
    if not all(record["options"] and record.get("kind") != "imported" for record in records):
        return None
    # A variant that failed may have no reference of its own.
    known = {record["settings"]["model"]: record["reference"] for record in records if record.get("reference")}
    models = [record.get("reference") or known.get(record["settings"]["model"], Name("model")) for record in records]
    points = [{"model": model, **record["options"]} for model, record in zip(models, records, strict=True)]
    lines = [python("sweep" if len(points) > 1 else "profile", condense(points))]
    if any(privacy.lacking(record["options"]) for record in records):
        lines.append("# Private values are not stored. Put each one in place of its mark.")
    return "\n".join(lines)


def references(result: Data) -> list[str]:
    """The ids from which `open_result` gets a stored result back."""
    shown = result.shown
    if isinstance(shown, RunData):
        return [shown.id]
    return [shown.id] if results.read(shown.id) else [run.id for run in shown.runs]


def reopening(result: Data) -> str:
    """The Python that gets a stored result back."""
    function = "load" if isinstance(result.shown, RunData) else "compare"
    return f"{_IMPORT}result = nbp.{function}({', '.join(map(repr, references(result)))})"


def _flag_values(name: str, value: Any) -> Iterator[str]:
    if name == "shapes":
        shapes = value if isinstance(value, Mapping) else {"": value}
        yield ",".join(f"{port}[{','.join(map(str, shape))}]" for port, shape in shapes.items())
    elif name == "args":
        yield shlex.join(value)
    elif isinstance(value, Mapping):
        yield from (
            f"{key}={','.join(map(str, item)) if isinstance(item, list) else item}" for key, item in value.items()
        )
    else:
        yield from map(str, value if isinstance(value, list) else [value])


def command(record: Record) -> str | None:
    """The command that measures this run again. None for a model that has no file."""
    reference = record.get("reference")
    if not reference or not record["options"]:
        return None
    words = ["nbprofile", "run", reference]
    for name, value in record["options"].items():
        for text in _flag_values(name, value) if name in OPTIONS and _IMPLIED.get(name) != value else ():
            flag = OPTIONS[name].flags[-1]
            words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return shlex.join(words)
