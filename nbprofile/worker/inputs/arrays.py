"""Reads .npy and .npz files a few samples at a time, so that their size costs no memory."""

from __future__ import annotations

import math
import struct
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_PIECE_BYTES = 1 << 22


class Samples:
    """An array on disk. Mapping it would do, but what is read through a map counts as the process's memory."""

    def __init__(self, path: str, start: int) -> None:
        self._file = open(path, "rb")  # noqa: SIM115
        self._file.seek(start)
        formats = np.lib.format
        version, _ = formats.read_magic(self._file)
        read_header = formats.read_array_header_1_0 if version == 1 else formats.read_array_header_2_0
        self.shape, self.by_column, self.dtype = read_header(self._file)
        self._start, self._bytes = self._file.tell(), math.prod(self.shape[1:]) * self.dtype.itemsize

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, numbers: Array) -> Array:
        parts = []
        for number in numbers:
            self._file.seek(self._start + int(number) * self._bytes)
            parts.append(self._file.read(self._bytes))
        return np.frombuffer(b"".join(parts), self.dtype).reshape(len(numbers), *self.shape[1:])


def read_whole(samples: Samples | Array) -> Array:
    if isinstance(samples, np.ndarray):
        return samples
    return samples[np.arange(len(samples) if samples.shape else 1)].reshape(samples.shape)


def pieces(samples: Samples | Array) -> Iterator[Array]:
    if not samples.shape:
        yield read_whole(samples)
        return
    step = max(1, _PIECE_BYTES // (math.prod(samples.shape[1:]) * samples.dtype.itemsize))
    for start in range(0, len(samples), step):
        yield samples[np.arange(start, min(len(samples), start + step))]


def open_arrays(path: str) -> Samples | Array | dict[str, Samples | Array]:
    """One array, or arrays by name. Only what is compressed or stored by column is read whole."""
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            samples = Samples(path, 0)
            return np.load(path, allow_pickle=False) if samples.by_column else samples
        found: dict[str, Samples | Array] = {}
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                # A member's header ends with the lengths of two fields that follow it.
                file.seek(member.header_offset + 26)
                start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
                stored = Samples(path, start) if member.compress_type == zipfile.ZIP_STORED else None
                found[member.filename.removesuffix(".npy")] = (
                    np.load(archive.open(member), allow_pickle=False) if stored is None or stored.by_column else stored
                )
    return found["arr_0"] if list(found) == ["arr_0"] else found
