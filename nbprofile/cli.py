"""The command line. The magics use its parser and its commands."""

from __future__ import annotations

import argparse
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from . import __version__, api
from .record import store
from .record.comparison import Comparison
from .record.errors import Error, did_you_mean, printable
from .record.options import OPTIONS
from .record.request import is_sweep
from .record.run import Run

if TYPE_CHECKING:
    import pandas as pd

_TRIPPED, _FAILED, _INTERRUPTED = 1, 2, 130
_ATTACHED_VALUE = re.compile(r"-[A-Za-z].+")
# The columns that a terminal shows of a command's table, and how many of them are text.
_COLUMNS = {
    "history": (["id", "created", "name", "runtime", "device", "precision", "batch", "latency_ms"], 6),
    "devices": (["device", "name", "runtimes", "precisions", "memory_gb"], 4),
}


class Outcome(NamedTuple):
    result: Run | Comparison | pd.DataFrame | None
    status: int = 0
    # For standard error.
    messages: Sequence[str] = ()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _percentage(text: str) -> float:
    found = re.fullmatch(r"(\d+(?:[.,]\d+)?) ?(%?)", text.strip())
    value = float(found[1].replace(",", ".")) if found else 0
    if not found or (0 < value < 1 and not found[2]):
        raise argparse.ArgumentTypeError(f'"{text}" is not a percentage such as 5%')
    return value / 100


def _parser() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="nbprofile", description="Per-layer timings of neural networks.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"nbprofile {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, purpose: str, exports: bool = False, prints: bool = True) -> _Parser:
        own = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if exports:
            own.add_argument(
                "-o", "--output", action="append", metavar="FILE", help="write an .html, .csv or .nbprofile file"
            )
        if prints:
            own.add_argument("--json", action="store_true", help="print JSON")
        return own

    run = command("run", "measure a model; several models or a repeated flag make a comparison", exports=True)
    run.add_argument(
        "models", nargs="*", metavar="MODEL", help="a path, hf:owner/repo/file or demo:NAME; default: demo:resnet18"
    )
    for option in OPTIONS.values():
        run.add_argument(*option.flags, action="append", metavar=option.metavar, help=option.help)
    command("show", "show a stored run or a file", exports=True).add_argument("run", metavar="RUN_OR_FILE")
    compare = command("compare", "compare runs with the first", exports=True)
    compare.add_argument("runs", nargs="+", metavar="RUN_OR_FILE")
    compare.add_argument(
        "--fail-slower", type=_percentage, metavar="5%", help="exit with 1 if a run is shown to be this much slower"
    )
    command("history", "list the stored runs")
    command("delete", "delete stored runs", prints=False).add_argument("runs", nargs="+", metavar="RUN")
    command("devices", "list a machine's devices").add_argument("--on", default="local", metavar="MACHINE")
    return parser, commands.choices


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser, commands = _parser()
    if not words or words[0] not in commands:
        parser.parse_args(words or ["--help"])
        parser.error("a command must come first")
    own = commands[words[0]]
    flags = list(own._option_string_actions)
    for word in words[1 : words.index("--") if "--" in words else None]:
        name = word.partition("=")[0]
        if (_ATTACHED_VALUE.fullmatch(word) and " " not in word) or (
            re.fullmatch(r"--[\w-]+", name) and name not in flags
        ):
            hint = did_you_mean(name.lstrip("-"), [flag[2:] for flag in flags if flag[1] == "-"], prefix="--")
            raise Error(f"There is no flag {name}.{hint} See `{own.prog} --help`; a value is a word of its own.")
    return own.parse_intermixed_args(words[1:], argparse.Namespace(command=words[0], output=None, json=False))


def _run(arguments: argparse.Namespace) -> Outcome:
    options = {}
    for name, option in OPTIONS.items():
        values = getattr(arguments, name)
        if values is None:
            continue
        if len(values) > 1 and not option.adds_up and not option.axis:
            raise Error(f"{option.flags[-1]} is given {len(values)} times, and cannot make a sweep. Give it once.")
        options[name] = values if len(values) > 1 else values[0]
    models = arguments.models if len(arguments.models) > 1 else next(iter(arguments.models), None)
    try:
        result = api.sweep(models, **options) if is_sweep(models, options) else api.profile(models, **options)
    except Error as error:
        if error.result is None:
            raise
        return Outcome(error.result, _FAILED, [f"error: {error.__cause__}"])
    rows = result._compared.rows if isinstance(result, Comparison) else []
    failures = [f"error: {row['run']} failed: {row['error']}" for row in rows if row["error"]]
    return Outcome(result, _FAILED if failures else 0, failures)


def _show(arguments: argparse.Namespace) -> Outcome:
    runs = store.find(arguments.run)
    return Outcome(runs[0] if len(runs) == 1 else api.compare(runs))


def _compare(arguments: argparse.Namespace) -> Outcome:
    comparison = api.compare(*arguments.runs)
    if arguments.fail_slower is None:
        return Outcome(comparison)
    from .analysis import gate

    # Where the first file holds several runs, each later run is checked against its like.
    baselines = 1 if len(arguments.runs) == 1 else len(store.find(arguments.runs[0]))
    sides = comparison._compared.sides
    candidates = [(side.label, side.record) for side in sides[baselines:]]
    tripped, lines = gate.check([side.record for side in sides[:baselines]], candidates, arguments.fail_slower)
    return Outcome(comparison, _TRIPPED if tripped else 0, lines)


def _delete(arguments: argparse.Namespace) -> Outcome:
    store.delete(*arguments.runs)
    return Outcome(None)


_COMMANDS: dict[str, Callable[[argparse.Namespace], Outcome]] = {
    "run": _run,
    "show": _show,
    "compare": _compare,
    "history": lambda arguments: Outcome(api.history()),
    "delete": _delete,
    "devices": lambda arguments: Outcome(api.devices(arguments.on)),
}


def execute(arguments: argparse.Namespace) -> Outcome:
    """Do a command and write its files. A file that cannot be written does not cost the result."""
    targets = arguments.output or []
    if targets:
        from .views.export import check_target

        for target in targets:
            check_target(target)
    outcome = _COMMANDS[arguments.command](arguments)
    for target in targets:
        assert isinstance(outcome.result, Run | Comparison)
        try:
            outcome.result.export(target)
            outcome = outcome._replace(messages=[*outcome.messages, f"Wrote {target}"])
        except Error as error:
            outcome = Outcome(outcome.result, _FAILED, [*outcome.messages, f"error: {error}"])
    return outcome


def _print(result: Any, arguments: argparse.Namespace) -> None:
    from .views import terminal

    if arguments.json:
        from .views.export import as_json

        print(as_json(result))
    elif isinstance(result, Run | Comparison):
        terminal.show(result, sys.stdout)
    elif result.empty:
        print("There are none yet.")
    else:
        terminal.show_frame(result, *_COLUMNS[arguments.command], sys.stdout)


def say(message: object) -> None:
    print(printable(f"nbprofile: {message}"), file=sys.stderr)


def main(words: Sequence[str] | None = None) -> int:
    # Leaving through an exception ends the worker and removes its files.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    warnings.showwarning = lambda message, *where, **more: say(f"warning: {message}")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    try:
        arguments = parse(sys.argv[1:] if words is None else words)
        outcome = execute(arguments)
        try:
            if outcome.result is not None:
                _print(outcome.result, arguments)
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader has all that it wanted, as `head` does. Python would complain once more at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        for message in outcome.messages:
            say(message)
        return outcome.status
    except KeyboardInterrupt:
        say("interrupted")
        return _INTERRUPTED
    except Error as error:
        say(f"error: {error}")
    except Exception as error:
        # Python's own exit status would read as a tripped gate.
        if os.environ.get("NBPROFILE_DEBUG"):
            raise
        say(f"error: unexpected {type(error).__name__}: {error}. Set NBPROFILE_DEBUG=1 to see where.")
    return _FAILED
