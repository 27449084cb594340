"""Finds a runtime's row, in our table or through the entry points of other packages."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from .runtime_table import BUILT_IN, Runtime

ENTRY_POINT_GROUP = "nbprofile.runtimes"
_BUILT_IN = {row.name: row for row in BUILT_IN}


def _from_other_packages() -> Iterator[Runtime]:
    """Each entry point has the runtime's name, and refers to a dict with the other fields of its row."""
    # Python 3.9 cannot select entry points by their group.
    points = (point for package in importlib.metadata.distributions() for point in package.entry_points)
    for point in (point for point in points if point.group == ENTRY_POINT_GROUP):
        try:
            yield Runtime(point.name.lower(), **point.load())
        except Exception as error:
            # One broken package must not take the other runtimes with it.
            problem = f"{point.value} cannot be loaded ({type(error).__name__}: {error})"
            warnings.warn(
                f"The runtime {point.name} is left out: {problem}. Update or uninstall its package.", stacklevel=1
            )


@cache
def known_runtimes() -> dict[str, Runtime]:
    """Every runtime that can be asked for, by name, with ours first. It need not be installed on this machine."""
    found = dict(_BUILT_IN)
    for row in _from_other_packages():
        found.setdefault(row.name, row)
    return found


def installed_runtimes() -> list[str]:
    """The names of the runtimes that this Python has. One from another package is only known where it is installed."""
    missing = [row for row in BUILT_IN if row.package and not importlib.util.find_spec(row.package)]
    return [name for name, row in known_runtimes().items() if row not in missing]


def runtime_named(name: str | None) -> Runtime:
    """A runtime's row. One that is not known here, such as an imported profile's, gets that of a usual compiler."""
    name = name or ""
    return _BUILT_IN.get(name) or known_runtimes().get(name) or Runtime(name, name, ignores=(), fuses_layers=True)


def readers_of(model_format: str, suffix_or_demo: str = "") -> list[Runtime]:
    """The runtimes that read a format themselves, with its default first."""
    rows = known_runtimes().values()
    sole = [row for row in rows if suffix_or_demo.lower() in row.also_reads]
    return sole or [row for row in rows if model_format in row.formats]


def installed_version(*distributions: str) -> str | None:
    """The version of the first of them that this Python has."""
    for name in distributions:
        with suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name)
    return None


def version_here(name: str | None) -> str | None:
    """The version of a runtime in this Python, read without importing it."""
    return installed_version(*runtime_named(name).builds)
