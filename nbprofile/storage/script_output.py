"""What a script printed. It may hold anything, so it stays in a private file of the store, apart from the run."""

from contextlib import suppress
from pathlib import Path

from ..record.schema import Failed
from ..user import console
from ..user.errors import Error
from . import files, privacy

_MOST_IN_ERROR = 3000


def path_of(run_id: str) -> Path:
    return files.home() / "private" / f"{run_id}.txt"


def save(run_id: str, output: str) -> None:
    files.write_private(path_of(run_id).name, output.encode(errors="replace"))


def read(run_id: str) -> str | None:
    with suppress(OSError):
        return path_of(run_id).read_bytes().decode(errors="replace")
    return None


def keep_with(message: str, run_id: str, output: str | None) -> str:
    """Save the output of a script that failed, and return its error with the place of that file."""
    # The job may have been started before an upgrade.
    message, quoted = privacy.split_error(message)
    output = output or quoted
    if not output.strip():
        return message
    try:
        save(run_id, output)
    except Error as error:
        return f"{message} What it printed is lost. {error}"
    return f"{message} What it printed is in {path_of(run_id)}."


def error_text(failure: Failed) -> str:
    """A failed variant's error, to raise: with the end of a script's output, unless a notebook would save that."""
    if console.in_notebook() or console.FRONTEND.get():
        return privacy.public(failure)["error"]
    output = (read(failure["id"]) or "")[-_MOST_IN_ERROR:].strip()
    return f"{failure['error']} It ends:\n{output}" if output else failure["error"]
