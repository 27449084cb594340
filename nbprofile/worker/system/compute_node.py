"""Checks that a cluster's node can run the runtimes that were installed for its login node."""

from __future__ import annotations

import platform
import re
import sys
from pathlib import Path

from ..shared.messages import ProfileRequest

_TAG = re.compile(r"manylinux(?:_2_(\d+)|(2014|2010|1))_")
# The names from before tags held the version of glibc.
_OLD_TAGS = {"1": 5, "2010": 12, "2014": 17}
_REMEDY = "install the runtime for the nodes yourself, and add the machine with `--own-runtime`."


def _glibc_needed(library: str) -> int:
    """The minor version of the oldest glibc 2 that all wheels in this folder run on. Any tag of a wheel will do."""
    wheels = (path.read_text(errors="replace") for path in Path(library).glob("*.dist-info/WHEEL"))
    minors = ([int(minor or _OLD_TAGS[old]) for minor, old in _TAG.findall(text)] for text in wheels)
    return max((min(each) for each in minors if each), default=0)


def check(request: ProfileRequest) -> None:
    """End the worker, with the reason, if this node cannot run the runtimes of the request."""
    libraries = {library for variant in request["variants"] if (library := variant.get("library"))}
    python, architecture, built_for = platform.python_version(), platform.machine(), request["batch"]
    same_python = python.split(".")[:2] == built_for["python"].split(".")[:2]
    if libraries and (architecture != built_for["architecture"] or not same_python):
        sys.exit(
            f"This node has Python {python} on {architecture}, unlike the login node. "
            f"Pass a `--python` that both share, or {_REMEDY}"
        )
    name, version = platform.libc_ver()
    needed = max(map(_glibc_needed, libraries), default=0)
    if needed and (name != "glibc" or int(version.split(".")[1]) < needed):
        sys.exit(
            f"This node has {f'glibc {version}' if name == 'glibc' else 'no glibc'}, and the runtime that fits the "
            f"login node needs glibc 2.{needed}. Pick another node type, or {_REMEDY}"
        )
