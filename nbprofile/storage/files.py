"""Where our files live, and how they are written."""

import errno
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from ..user.errors import Error
from ..worker.shared.json_types import Json


def home() -> Path:
    return Path(os.environ.get("NBPROFILE_HOME") or platformdirs.user_data_dir("nbprofile")).expanduser().absolute()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into an error for the user."""
    try:
        yield
    except OSError as error:
        ours = path.is_relative_to(home())
        elsewhere = "set NBPROFILE_HOME to another folder" if ours else "choose another place"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise Error(f"Cannot write {path}: the disk is full. Free some space, or {elsewhere}.") from None
        raise Error(
            f"Cannot write {path}: {error.strerror}. Check the path and its permissions, or {elsewhere}."
        ) from None


def folder(name: str) -> Path:
    """A folder of the store that only its owner can enter."""
    path = home() / name
    with writing(path):
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        # Others may share a folder that is not ours to close.
        with suppress(PermissionError):
            if home().stat().st_mode & 0o077 and not path.exists() and not any(home().iterdir()):
                home().chmod(0o700)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` once it is written whole."""
    temporary = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        with writing(path):
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_private(name: str, content: bytes) -> None:
    """Write a file of the store's folder `private`, which only its owner can read."""
    with replacing(folder("private") / name) as temporary:
        temporary.touch(0o600)
        temporary.write_bytes(content)


def read_cache(name: str) -> Json:
    """A JSON file of the store that can be made again. It is empty if that is missing or damaged."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((home() / name).read_bytes()))
    return {}


def write_cache(name: str, content: Json) -> None:
    with suppress(Error):
        write(home() / name, json.dumps(content).encode())
