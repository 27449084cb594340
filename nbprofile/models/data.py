"""Checks real inputs, and puts them in a file that a worker can read."""

import hashlib
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..record import files
from ..record.errors import Error
from .checks import check_content

_IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_ACCEPTED = "Pass an array, a dict of arrays by input name, a .npy or .npz file, or a folder of images"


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


def is_images(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in _IMAGES


def _outline(member: IO[bytes]) -> Any:
    """An array of the stored one's shape and type, which takes no memory."""
    formats = np.lib.format
    read_header = formats.read_array_header_1_0 if formats.read_magic(member)[0] == 1 else formats.read_array_header_2_0
    shape, _, kind = read_header(member)
    # Reading to its end checks its checksum.
    if sum(map(len, iter(lambda: member.read(1 << 20), b""))) < math.prod(shape) * kind.itemsize or kind.hasobject:
        raise ValueError("objects" if kind.hasobject else "short")
    return np.broadcast_to(np.zeros((), kind), shape)


def _outlines(path: Path) -> dict[str, Any]:
    head = check_content(path, "data")
    if not head.startswith((b"\x93NUMPY", b"PK")):
        raise Error(f"{path} is not a .npy or .npz file, or an image. Save the inputs with numpy.save or numpy.savez.")
    try:
        if not head.startswith(b"PK"):
            return {"": np.load(path, mmap_mode="r", allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy"): _outline(archive.open(name)) for name in archive.namelist()}
    except (ValueError, OSError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        cause = "holds Python objects" if "object" in str(error).lower() else "is truncated or damaged"
        raise Error(f"{path} {cause}. Save it again, as arrays of numbers.") from None


def sample_count(path: Path) -> int:
    return max(map(len, _outlines(path).values()))


def only_array(path: Path) -> Any:
    outlines = _outlines(path)
    _check(outlines, str(path))
    if len(outlines) > 1:
        raise Error(f"{path} holds {len(outlines)} arrays. Save the labels alone, with numpy.save.")
    loaded = np.load(path, allow_pickle=False)
    return loaded if isinstance(loaded, np.ndarray) else loaded[next(iter(loaded))]


def as_file(data: Any, option: str = "data") -> str:
    """Arrays are kept in the store under their content's hash, so that a run's options can repeat it."""
    if isinstance(data, str):
        if not is_images(Path(data)):
            _check(_outlines(Path(data)), data)
        return data
    named = isinstance(data, Mapping)
    try:
        arrays = {str(name): np.asarray(values) for name, values in (data.items() if named else [("", data)])}
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"`{option}` is not an array of numbers ({error}). {_ACCEPTED}.") from None
    if option == "labels" and not named and arrays[""].dtype.kind in "UO" and arrays[""].ndim == 1:
        lines = "".join('"{}"\n'.format(str(name).replace('"', '""')) for name in ["label", *arrays[""]]).encode()
        listed = files.folder("data") / f"{hashlib.sha256(lines).hexdigest()[:16]}.csv"
        files.write(listed, lines)
        return str(listed)
    _check(arrays, f"`{option}`")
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
