"""Other tools' profiles, as records."""

from pathlib import Path

from ..storage import fileformat
from ..storage.fileformat import Record


def read(path: Path) -> list[Record]:
    """The runs in a file of ours, or in another tool's profile."""
    if fileformat.is_ours(path):
        return fileformat.read(path)
    from .formats import read_foreign

    return [read_foreign(path)]
