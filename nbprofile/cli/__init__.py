"""The command line."""

import argparse
import json
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from ..api.comparison import Comparison
from ..api.run import Run
from ..user.errors import Error, printable
from .commands import FAILED, execute
from .parser import parse

_INTERRUPTED = 130
_STEPS = (["step", "status", "detail", "remedy"], 4)
# The columns that a terminal shows of a command's table, and how many of them are text.
_COLUMNS = {
    "history": (["id", "created", "name", "runtime", "device", "precision", "batch", "latency_ms"], 6),
    "devices": (["device", "name", "runtimes", "precisions", "driver", "nvlink", "remedy", "memory_gb"], 7),
    "rate": (["workload", "precision", "throughput", "score", "score_low", "score_high"], 2),
    "leaderboard": (
        ["suite", "name", "device", "device_name", "runtime", "rank", "score", "score_low", "score_high"],
        5,
    ),
    "jobs": (["id", "status", "created", "models", "machines", "problem"], 6),
    "machine list": (["name", "target", "scheduler", "state", "problem"], 5),
    "machine nodes": (["node_type", "properties", "nodes", "free", "cores", "memory_gb", "gpus"], 2),
    "machine add": _STEPS,
    "machine check": _STEPS,
}


def as_json(result: Any) -> str:
    if isinstance(result, str) or hasattr(result, "cancel"):
        return json.dumps(result if isinstance(result, str) else {"id": result.id})
    from ..views.export import formats

    return formats.as_json(result)


def _print(result: Any, arguments: argparse.Namespace) -> None:
    from ..views.page import terminal

    if arguments.json:
        print(as_json(result))
    elif isinstance(result, Run | Comparison):
        terminal.show(result, sys.stdout)
    elif isinstance(result, str) or hasattr(result, "cancel"):
        print(printable(result if isinstance(result, str) else result.id))
    elif result.empty:
        print("There are none yet.")
    else:
        terminal.show_frame(result, *_COLUMNS[arguments.command], sys.stdout)


def say(message: object) -> None:
    print(printable(f"nbprofile: {message}"), file=sys.stderr)


def main(words: Sequence[str] | None = None) -> int:
    # Leaving through an exception ends the worker and removes its files.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        # Under nohup, a hang-up stays ignored.
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    warnings.showwarning = lambda message, *where, **more: say(f"warning: {message}")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    try:
        arguments = parse(sys.argv[1:] if words is None else words)
        outcome = execute(arguments)
        try:
            if outcome.result is not None:
                _print(outcome.result, arguments)
            if outcome.code:
                print(f"\n{outcome.code}", file=sys.stderr if arguments.json else sys.stdout)
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader has all that it wanted, as `head` does. Python would complain once more at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        for message in outcome.messages:
            say(message)
        return outcome.status
    except KeyboardInterrupt as interrupt:
        say(f"interrupted. {interrupt}" if str(interrupt) else "interrupted")
        return _INTERRUPTED
    except Error as error:
        say(f"error: {error}")
    except Exception as error:
        # Python's own exit status would read as a tripped gate.
        if os.environ.get("NBPROFILE_DEBUG"):
            raise
        say(f"error: unexpected {type(error).__name__}: {error}. Set NBPROFILE_DEBUG=1 to see where.")
    return FAILED
