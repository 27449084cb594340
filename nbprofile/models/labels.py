"""The class of each sample, from subfolders, an array, or a file as people save it."""

import csv
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from ..record.errors import Error
from ..record.options import SUBFOLDERS
from .checks import check_content
from .data import only_array

Rows = list[list[str]]

_MOST_BYTES = 200 << 20
_WHOLE = re.compile(r"(\d{1,9})([.,]0*)?")
_CLASS_TITLE = re.compile(
    r"((class|label|category|target)(es|s)?[ _]?(id|index|idx|number|name)?|y|ground[ _]?truth)", re.I
)


class Labels(NamedTuple):
    numbers: list[int]
    # Where the classes were given by name: the names, in the order of their numbers.
    classes: list[str] | None = None


def _numbered(words: Sequence[str], known: Sequence[str], where: object) -> Labels:
    """Numbers stand for themselves. Names are numbered in sorted order, as torchvision and Keras do."""
    is_number = Counter(bool(_WHOLE.fullmatch(word)) for word in known)
    if not is_number[False]:
        return Labels([int(re.split("[.,]", word)[0]) for word in words])
    odd = [word for word in known if not word or re.fullmatch(r"-?[\d.,]+", word) or is_number[True] > is_number[False]]
    odd = [word for word in odd if not _WHOLE.fullmatch(word)]
    if odd:
        raise Error(f'{where} has the class "{odd[0]}". Give each sample a whole number from 0, or each a name.')
    classes = {name: number for number, name in enumerate(sorted(set(known)))}
    return Labels([classes[word] for word in words], list(classes))


def _of_subfolders(folder: Path, names: Sequence[str] | None) -> Labels:
    loose = [name for name in names or () if "/" not in name]
    if names is None or loose:
        cause = f"{loose[0]} lies in no subfolder of {folder}" if loose else "`data` is no folder of images"
        raise Error(f"{cause}, so it has no class. Put the images in a subfolder per class, or pass a file of labels.")
    known = [
        entry.name for entry in os.scandir(folder) if entry.is_dir() and not entry.name.startswith((".", "__MACOSX"))
    ]
    return _numbered([name.partition("/")[0] for name in names], known, folder)


def _text_of(path: Path) -> str:
    if path.stat().st_size > _MOST_BYTES:
        raise Error(f"{path} is too large for a list of labels. Pass a text file of under {_MOST_BYTES >> 20} MB.")
    raw = path.read_bytes()
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        return raw.decode("utf-16", errors="replace")
    if b"\0" in raw:
        raise Error(f"{path} is no text. Save the labels as CSV, or with numpy.save.")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def _readings(path: Path) -> list[Rows]:
    """The file's rows under each separator that it may have."""
    lines = [line for line in re.split(r"\r\n|\r|\n", _text_of(path)) if line.strip()]
    try:
        tables = [list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in ";\t,|"]
    except csv.Error as error:
        raise Error(f"{path} cannot be read as a table ({error}). Check its quotes.") from None
    # A name may hold spaces, and so may a class.
    tables += [[line.split(None, 1) for line in lines], [line.rsplit(None, 1) for line in lines]]
    return [[cells for row in table if any(cells := [cell.strip() for cell in row])] for table in tables]


def _finder(names: Sequence[str]) -> Callable[[str], str | None]:
    """From how a file writes an image to its name: with more or fewer folders, or without its suffix."""
    owners = defaultdict(set)
    for name in names:
        for form in (name, PurePosixPath(name).name):
            for key in (form, os.path.splitext(form)[0]):
                owners[key].add(name)

    def find(cell: str) -> str | None:
        parts = cell.replace("\\", "/").split("/")
        found = next(filter(None, (owners.get("/".join(parts[start:])) for start in range(len(parts)))), ())
        return next(iter(found)) if len(found) == 1 else cell if cell in found else None

    return find


def _class_column(above: Rows, body: Rows, taken: int | None, path: Path) -> int:
    free = [
        at
        for at in range(max(map(len, body)))
        if at != taken and any(row[at : at + 1] != [""] for row in body if len(row) > at)
    ]
    titles = above[-1] if above else []
    titled = [at for at in free if at < len(titles) and _CLASS_TITLE.fullmatch(titles[at])]
    if len(free) > 1 and not titled:
        # pandas writes its index first.
        free = [at for at in free if at or [row[0] for row in body] != list(map(str, range(len(body))))]
    numeric = [at for at in titled if all(_WHOLE.fullmatch("".join(row[at : at + 1])) for row in body)]
    chosen = numeric or titled or free
    if len(chosen) != 1:
        raise Error(f'Cannot tell which column of {path} holds the classes. Give it, and no other, the title "label".')
    return chosen[0]


def _by_name(rows: Rows, column: int, names: Sequence[str], path: Path) -> Labels:
    find = _finder(names)
    owners = [find("".join(row[column : column + 1])) for row in rows]
    first = next(number for number, owner in enumerate(owners) if owner)
    titles = [row for row in rows[:first] if any(map(_CLASS_TITLE.fullmatch, row))]
    at = _class_column(titles, [row for row, owner in zip(rows, owners, strict=True) if owner], column, path)
    given: dict[str, str] = {}
    for row, owner in zip(rows, owners, strict=True):
        if owner and given.setdefault(owner, word := "".join(row[at : at + 1])) != word:
            raise Error(f"{path} gives {owner} two classes, {given[owner]} and {word}. Keep one.")
    missing = [name for name in names if not given.get(name)]
    if missing:
        raise Error(f"{path} has no class for {len(missing):,} images, such as {missing[0]}. Give each image one.")
    # Rows of images that are not here still tell which classes there are.
    suffixes = tuple({os.path.splitext(name)[1] for name in names} - {""})
    others = [row[at] for row in rows if len(row) > max(at, column) and row[column].endswith(suffixes) and row[at]]
    return _numbered([given[name] for name in names], [*given.values(), *others], path)


def _in_order(readings: Sequence[Rows], count: int, path: Path) -> Labels:
    def width(rows: Rows) -> int:
        return len(rows[-1]) if rows and len({len(row) for row in rows[-count:]}) == 1 else 0

    rows = readings[0]
    # One column of numbers such as 3,0 has a decimal comma.
    if (
        not all(_WHOLE.fullmatch(row[0]) and len(row) == 1 for row in rows[-count:])
        or len({row[0][-2:] for row in rows[-count:]}) > 1
    ):
        rows = max(readings[:4], key=width)
        rows = (
            readings[-1]
            if width(rows) < 2 and all(_WHOLE.fullmatch(row[-1]) for row in readings[-1][-count:])
            else rows
        )
    above, body = rows[:-count], rows[-count:]
    at = _class_column(above, body, None, path) if body else 0
    words = ["".join(row[at : at + 1]) for row in body]
    before = "".join(above[-1][at : at + 1]) if above else ""
    if (
        len(body) < count
        or _CLASS_TITLE.fullmatch(words[0])
        or _WHOLE.fullmatch(before)
        or (before and before in words)
    ):
        raise Error(
            f"{path} has {len(rows):,} rows, for {count:,} samples. Give one class per sample, by name or in order."
        )
    return _numbered(words, words, path)


def _of_array(path: Path, count: int) -> Labels:
    values = np.asarray(only_array(path)).squeeze()
    if values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    values = np.atleast_1d(values)
    if values.ndim != 1 or len(values) != count:
        raise Error(f"`labels` has the shape {list(values.shape)}, for {count:,} samples. Give one class per sample.")
    if not (values >= 0).all() or not (values % 1 == 0).all() or values.max() >= 2**31:
        raise Error("`labels` holds negative numbers or fractions. Give each class as a whole number from 0.")
    return Labels(values.astype(int).tolist())


def read(given: str, data: Path, names: Sequence[str] | None, unreadable: Sequence[str], count: int) -> Labels:
    """`names` are those of all images, in order, and `count` includes the `unreadable`, whose labels are dropped."""
    path = Path(given)
    if given == SUBFOLDERS or path.is_dir():
        if given != SUBFOLDERS and not (data.exists() and path.samefile(data)):
            raise Error(f'`labels` is a folder, and not that of `data`. Pass labels="{SUBFOLDERS}", or a file.')
        found = _of_subfolders(data, names)
    elif check_content(path, "labels").startswith((b"\x93NUMPY", b"PK")):
        found = _of_array(path, count)
    else:
        readings, find = _readings(path), _finder(names or ())
        hits = {
            (number, column): len(
                {
                    find(row[column])
                    for row in rows
                    if len(row) > max(1, column) and any(row[:column] + row[column + 1 :])
                }
                - {None}
            )
            for number, rows in enumerate(readings if names else ())
            for column in range(min(20, max(map(len, rows), default=0)))
        }
        best = max(hits, key=hits.__getitem__, default=None)
        if names and best and hits[best]:
            kept = [name for name in names if name not in set(unreadable)] if unreadable else names
            return _by_name(readings[best[0]], best[1], kept, path)
        if names and any(
            len(row) > 1 and re.search(r"\.[a-z]{3,4}$", cell, re.I)
            for rows in readings
            for row in rows[-1:]
            for cell in row
        ):
            raise Error(f"{path} names none of the images, such as {names[0]}. Check that it belongs to {data}.")
        found = _in_order(readings, count, path)
    if names and unreadable:
        dropped = set(unreadable)
        return found._replace(
            numbers=[label for name, label in zip(names, found.numbers, strict=True) if name not in dropped]
        )
    return found
