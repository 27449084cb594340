"""Sends the worker or a runtime as one archive, which appears on the other machine whole or not at all."""

import hashlib
import importlib.util
import secrets
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ...storage import files
from ...storage.digests import digests
from ...user import console
from ..remote import Remote
from ..transport import Progress, Transport


def contents(folder: Path) -> dict[str, Path]:
    """Returns a folder's files, by their names in an archive."""
    found = {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: path for name, path in found.items() if "__pycache__" not in name}


def pack(paths: Mapping[str, Path], archive: Path) -> None:
    with (
        files.replacing(archive) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as packed,
    ):
        for name, path in paths.items():
            console.check_cancelled()
            packed.write(path, name)


def ship(remote: Remote, archive: Path, target: str, what: str, progress: Progress) -> None:
    """Send an archive, and unpack it as the folder `target`."""
    root = remote.facts["root"]
    there = f"{root}/tmp/{secrets.token_hex(8)}/archive.zip"
    remote.upload(archive, there, *digests([archive])[0], 0, lambda done: progress(f"sending {what}", done))
    remote.call("unpack", root=root, archive=there, target=target)


def _worker_files() -> dict[str, Path]:
    """Returns the files of the worker, and of the libraries in pure Python that it brings along."""
    found = contents(Path(Transport.worker))
    for spec in filter(None, map(importlib.util.find_spec, ("cloudpickle", "pynvml"))):
        source = Path(spec.origin or "")
        own = contents(source.parent) if spec.submodule_search_locations else {}
        found.update(
            {f"brought/{spec.name}/{name}": path for name, path in own.items()} or {f"brought/{source.name}": source}
        )
    return found


def install_worker(remote: Remote, progress: Progress) -> None:
    sources = _worker_files()
    name = f"worker-{hashlib.sha256(repr(digests(list(sources.values()))).encode()).hexdigest()[:16]}"
    remote.worker = f"{remote.facts['root']}/code/{name}"
    if not remote.call("exists", path=remote.worker):
        archive = files.folder("runtimes") / f"{name}.zip"
        pack(sources, archive)
        ship(remote, archive, remote.worker, "the worker", progress)
