"""Other tools' profiles, as records."""

from pathlib import Path

from ..record.schema import Record


def read(path: Path) -> list[Record]:
    """The run in another tool's profile, which is a file or a folder."""
    from .formats import read_foreign

    return [read_foreign(path)]
