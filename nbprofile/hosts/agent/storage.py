"""Our folder on a machine, and the files that are sent into it."""

from __future__ import annotations

import errno
import hashlib
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MARK = ".nbprofile-folder"
_OURS = ("cache", "jobs", "code", "tmp")
# Files that were sent get this modification time, which any change to them would move.
SEALED_NS = 10**18
MOST_READ = 8 << 20
_STALE_S = 24 * 3600


def find_root(folder: str) -> Path:
    path = Path.home() / os.path.expanduser(folder)
    # In a folder that holds other things, ours get a folder of their own.
    candidates = itertools.chain(
        [path, path / "nbprofile"], (path / f"nbprofile-{number}" for number in itertools.count(2))
    )
    return next(each for each in candidates if not each.is_dir() or (each / _MARK).exists() or not any(each.iterdir()))


def create_root(root: str) -> int:
    """Create our folder, clear what interrupted work left in it, and return how many bytes are free."""
    path = Path(root)
    if not (path / _MARK).exists():
        existed = path.exists()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path / _MARK).write_text("found" if existed else "created")
        path.chmod(0o700)
    for name in _OURS:
        (path / name).mkdir(mode=0o700, exist_ok=True)
    for leftover in (path / "tmp").iterdir():
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _STALE_S:
                shutil.rmtree(leftover)
    return shutil.disk_usage(path).free


def _names_in(folder: Path) -> list[str]:
    return sorted(os.listdir(folder)) if folder.is_dir() else []


def files_in(folder: Path) -> Iterator[Path]:
    """Yields the files at any depth. Links are not followed, and count as files."""
    for place, folders, names in os.walk(folder):
        yield from (Path(place, name) for name in names)
        yield from (Path(place, name) for name in folders if Path(place, name).is_symlink())


def remove_root(root: str) -> dict[str, object]:
    """Delete what we put here, unless `jobs` are left. What scripts wrote is the user's, and stays in `outputs`."""
    path = Path(root)
    if not (path / _MARK).exists():
        return {"jobs": [], "outputs": []}
    # A survey has no result that anybody would come back for.
    jobs = [name for name in _names_in(path / "jobs") if not name.startswith("survey-")]
    # The folder of a cancelled job is kept in case its script saves something, and may have stayed empty.
    outputs = [name for name in _names_in(path / "outputs") if any(files_in(path / "outputs" / name))]
    if not jobs:
        for name in _OURS:
            shutil.rmtree(path / name, ignore_errors=True)
    if not jobs and not outputs:
        shutil.rmtree(path / "outputs", ignore_errors=True)
        created = (path / _MARK).read_text() == "created"
        (path / _MARK).unlink()
        if created and not any(path.iterdir()):
            path.rmdir()
    return {"jobs": jobs, "outputs": outputs}


@contextmanager
def scratch_folder(root: str) -> Iterator[Path]:
    """Yields a folder to build in and rename from, so that an interrupted or concurrent set-up is harmless."""
    with tempfile.TemporaryDirectory(dir=Path(root, "tmp")) as folder:
        yield Path(folder)


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def take_cached(root: str, wanted: list[tuple[str, int, str]]) -> list[str]:
    """Put each cached digest of that size at its path, and return the paths that are left to send."""
    missing = []
    for digest, size, path in wanted:
        cached = Path(root, "cache", digest)
        try:
            status = cached.stat()
            if (status.st_size, status.st_mtime_ns) != (size, SEALED_NS):
                raise FileNotFoundError
            os.utime(cached, ns=(time.time_ns(), SEALED_NS))
            _link(cached, Path(path))
        except FileNotFoundError:
            missing.append(path)
    return missing


def receive(root: str, path: str, digest: str, cache_bytes: int, content: Iterator[bytes]) -> None:
    with scratch_folder(root) as scratch:
        arriving, check = scratch / "file", hashlib.sha256()
        with arriving.open("wb") as file:
            for chunk in content:
                check.update(chunk)
                file.write(chunk)
        if check.hexdigest() != digest:
            raise OSError(errno.EIO, "it changed while it was sent, or was damaged on the way")
        arriving.chmod(0o500)
        os.utime(arriving, ns=(time.time_ns(), SEALED_NS))
        _link(arriving, Path(path))
        if 0 < arriving.stat().st_size <= cache_bytes:
            arriving.replace(Path(root, "cache", digest))
            _evict(Path(root, "cache"), cache_bytes)


def _evict(cache: Path, most_bytes: int) -> None:
    """Drop the files that were used longest ago. Jobs hold links of their own."""
    with suppress(FileNotFoundError):
        held = 0
        for path, status in sorted(
            ((path, path.stat()) for path in cache.iterdir()), key=lambda each: -each[1].st_atime_ns
        ):
            held += status.st_size
            if held > most_bytes:
                path.unlink()


def exists(path: str) -> bool:
    return os.path.exists(path)


def read_part(path: Path, offset: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset if offset >= 0 else max(0, path.stat().st_size + offset))
        return file.read(MOST_READ)
    return b""
