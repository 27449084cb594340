"""PyTorch's models as files for a worker. The only pickle that is ever loaded in full is the one made here."""

import ast
import linecache
import marshal
import os
import sys
import sysconfig
import types
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from ...storage import files
from ...user.errors import Error
from ...worker.shared.messages import Variant


def rebuild_code(*arguments: Any) -> None:
    """A placeholder in the pickle, which worker/runtimes/torch/unpickling.py replaces by its own function."""


def _statement_of(code: types.CodeType) -> str | None:
    """The top-level statement that holds a function, at its own line. The rest of the cell stays here."""
    lines = linecache.getlines(code.co_filename)
    with suppress(SyntaxError, ValueError):
        for node in ast.parse("".join(lines)).body:
            first = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
            if first <= code.co_firstlineno <= (node.end_lineno or first):
                return "\n" * (first - 1) + "".join(lines[first - 1 : node.end_lineno])
    return None


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            where = (value.co_filename, value.co_name, value.co_firstlineno)
            return rebuild_code, (sys.implementation.cache_tag, marshal.dumps(value), _statement_of(value), *where)
        # Such a module refuses to be pickled, since its class is made on the fly. That is no obstacle here.
        if type(value).__module__ == "torch.nn.utils.parametrize" and hasattr(value, "parametrizations"):
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)


def _own_packages(module: Any) -> list[types.ModuleType]:
    """The user's own Python files that define its classes. Another machine has only what is installed."""
    installed = tuple(sysconfig.get_paths()[kind] for kind in ("stdlib", "purelib", "platlib"))
    names = {kind.__module__.partition(".")[0] for layer in module.modules() for kind in type(layer).__mro__}
    places = {name: getattr(sys.modules.get(name), "__file__", None) for name in names - {"__main__", "builtins"}}
    return [
        sys.modules[name]
        for name, place in places.items()
        if name in sys.modules and not (place or "").startswith(installed) and "-packages" not in (place or "")
    ]


def save_module(module: Any, path: Path, travels: bool) -> Variant:
    """Write the module to `path`, and return the variant's fields for it."""
    torch = sys.modules["torch"]
    scripted = isinstance(module, torch.jit.ScriptModule)
    registered = cloudpickle.list_registry_pickle_by_value()
    packages = [each for each in _own_packages(module) if each.__name__ not in registered] if travels else []
    try:
        for package in packages:
            cloudpickle.register_pickle_by_value(package)
        with files.writing(path), path.open("wb") as file:
            if scripted:
                torch.jit.save(module, file)
            else:
                torch.save(module, file, pickle_module=types.SimpleNamespace(Pickler=Pickler, __name__="pickle"))
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"{type(module).__name__} cannot be copied to the measuring process ({str(error).partition(chr(10))[0]}). "
            "Pass it without that part, or save it with torch.export.save and pass the .pt2 file."
        ) from None
    finally:
        for package in packages:
            cloudpickle.unregister_pickle_by_value(package)
    return {
        "model": str(path),
        "format": "module",
        "scripted": scripted,
        "import_from": [] if travels else list(map(os.path.abspath, sys.path)),
    }


def check_exported(path: Path) -> None:
    """Refuse a file that holds no exported program. The worker checks the program, with PyTorch's own reader."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise Error(f"{path} is truncated, damaged or no .pt2 file. Save it again with torch.export.save.") from None
    if not any("/models/" in name or name.endswith("serialized_exported_program.json") for name in names):
        raise Error(f"{path} holds no exported program. Save it with torch.export.save, or pass the module itself.")
