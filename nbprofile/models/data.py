"""Checks real inputs, and puts them in a file that a worker can read."""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..record import files
from ..record.errors import Error
from .checks import check_content

_ACCEPTED = "Pass an array, a dict of arrays by input name, or a .npy or .npz file"


def _check(arrays: Mapping[str, Any], where: str) -> None:
    if not arrays:
        raise Error(f"{where} holds no array. {_ACCEPTED}.")
    for name, values in arrays.items():
        called = f"{name} in {where}" if name else where
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "fiub":
            raise Error(f"{called} is not an array of numbers. {_ACCEPTED}.")
        if values.ndim == 0 or values.size == 0:
            raise Error(f"{called} has the shape {list(values.shape)}, so no samples. The first axis counts them.")
    counts = {name: len(values) for name, values in arrays.items()}
    if len(set(counts.values()) - {1}) > 1:
        raise Error(f"The arrays in {where} have different numbers of samples: {counts}. Make their first axes equal.")


def _check_file(path: Path) -> None:
    if not check_content(path, "data").startswith((b"\x93NUMPY", b"PK")):
        raise Error(f"{path} is not a .npy or .npz file. Save the inputs with numpy.save or numpy.savez.")
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            _check({"": loaded}, str(path))
        else:
            with loaded:
                _check(dict(loaded), str(path))
    except (ValueError, OSError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        cause = "holds Python objects" if "object" in str(error).lower() else "is truncated or damaged"
        raise Error(f"{path} {cause}. Save the inputs again, as arrays of numbers.") from None


def as_file(data: Any) -> str:
    """Arrays are kept in the store under their content's hash, so that a run's options can repeat it."""
    if isinstance(data, str):
        _check_file(Path(data))
        return data
    named = isinstance(data, Mapping)
    try:
        arrays = {str(name): np.asarray(values) for name, values in (data.items() if named else [("", data)])}
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"`data` is not an array of numbers ({error}). {_ACCEPTED}.") from None
    _check(arrays, "`data`")
    digest = hashlib.sha256(repr([(name, values.shape, values.dtype.str) for name, values in arrays.items()]).encode())
    for values in arrays.values():
        digest.update(np.ascontiguousarray(values).data)
    path = files.folder("data") / f"{digest.hexdigest()[:16]}.npz"
    if not path.exists():
        # numpy.savez cannot take every name: "file" is one of its own arguments.
        with files.replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            for name, values in arrays.items():
                with archive.open(f"{name or 'arr_0'}.npy", "w", force_zip64=True) as member:
                    np.save(member, values, allow_pickle=False)
    return str(path)
