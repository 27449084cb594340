"""The content hashes of local files, remembered so that a large model is read only when it has changed."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from ..user import console
from ..user.errors import Error
from . import files

_CACHE = "digests.json"
_WORTH_REMEMBERING = 4 << 20
_MOST_REMEMBERED = 500


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            console.check_cancelled()
            digest.update(chunk)
    return digest.hexdigest()


def digests(paths: Sequence[Path]) -> list[tuple[str, int]]:
    """Each file's SHA-256 and size."""
    known = {key: value for key, value in files.read_cache(_CACHE).items() if str(value).isalnum()}
    found, learnt = [], False
    for path in paths:
        try:
            status = path.stat()
            key = f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            digest = known.get(key)
            if digest is None:
                digest = _sha256(path)
                if status.st_size > _WORTH_REMEMBERING:
                    known[key], learnt = digest, True
        except OSError as error:
            raise Error(f"Cannot read {path}: {error.strerror}. Check that it is there, and its permissions.") from None
        found.append((digest, status.st_size))
    if learnt:
        files.write_cache(_CACHE, dict(list(known.items())[-_MOST_REMEMBERED:]))
    return found
