"""Rebuilds an object that the user handed over, also where its classes were defined in a notebook of another Python."""

from __future__ import annotations

import marshal
import pickle
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ...protocol import Failure


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def rebuild_code(python: str, compiled: bytes, source: str | None, file: str, name: str, line: int) -> Any:
    """Bytecode fits one version of Python. Another compiles the statement that held the function."""
    if python == sys.implementation.cache_tag:
        return marshal.loads(compiled)
    found = [code for code in _nested(compile(source or "", file, "exec")) if code.co_name == name]
    found = [code for code in found if code.co_firstlineno == line]
    if len(found) != 1:
        raise Failure(
            f"The function {name} was compiled for {python}, this machine has {sys.implementation.cache_tag}, and its "
            "source is not at hand. Add the machine with such a `--python`, or pass a .pt2 file of torch.export."
        )
    return found[0]


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return (
            rebuild_code
            if name == "rebuild_code" and module.startswith("nbprofile.")
            else super().find_class(module, name)
        )
