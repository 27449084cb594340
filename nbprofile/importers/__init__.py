"""Other tools' profiles, as records."""

from pathlib import Path

from ..record import fileformat
from ..record.fileformat import Record


def read(path: Path) -> list[Record]:
    """The runs in a file of ours, or in another tool's profile."""
    return fileformat.read(path)
