"""Tab completion after %nbprofile."""

import glob
import os
from collections.abc import Callable
from typing import Any

from ..cli.parser import what_follows
from ..hosts import registry
from ..models.catalogue import DEMO_NAMES, RUNTIMES
from ..record import store


def _paths(start: str) -> list[str]:
    return [path + "/" * os.path.isdir(path) for path in glob.glob(f"{glob.escape(start)}*")]


def _runs(start: str) -> list[str]:
    return [*(row[key] for row in store.rows() for key in ("id", "name") if " " not in row[key]), *_paths(start)]


def _machines(start: str) -> list[str]:
    return ["local", *(entry.machine.name for entry in registry.entries())]


_VALUES: dict[str, Callable[[str], list[str]]] = {
    "models": lambda start: [*(f"demo:{name}" for name in DEMO_NAMES), *_paths(start)],
    "device": lambda start: ["CPU", "GPU", "NPU", "AUTO", "cuda"],
    "runtime": lambda start: list(RUNTIMES),
    "precision": lambda start: ["fp32", "fp16", "bf16", "int8"],
    "hint": lambda start: ["latency", "throughput"],
    "mode": lambda start: ["infer", "train"],
    "on": _machines,
    **dict.fromkeys(("run", "runs"), _runs),
    **dict.fromkeys(("output", "data", "labels", "files", "extensions", "key"), _paths),
}


def complete(shell: object, event: Any) -> list[str]:
    before, _, line = event.text_until_cursor.rpartition("%nbprofile")
    words = line.split()
    start = "" if line[-1].isspace() else words.pop()
    offered, argument = what_follows(["run", *words] if before.endswith("%") else words)
    if argument and not start.startswith("-"):
        values = _machines if words[:1] == ["machine"] and argument.dest == "name" else _VALUES.get(argument.dest)
        offered = list(argument.choices or (values(start) if values else offered))
    # IPython replaces only what follows the last separator, such as the colon in "demo:".
    kept = len(start) - len(event.symbol)
    return [word[kept:] for word in dict.fromkeys(offered) if word.startswith(start)]
