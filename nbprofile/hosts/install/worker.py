"""Sends the worker's code to another machine."""

import hashlib
import importlib.util
from pathlib import Path

from ...storage import files
from ...storage.digests import digests
from ..remote import Remote
from ..transport import Progress, Transport
from . import archives


def _worker_files() -> dict[str, Path]:
    """Returns the files of the worker, and of the libraries in pure Python that it brings along."""
    found = archives.contents(Path(Transport.worker))
    for spec in filter(None, map(importlib.util.find_spec, ("cloudpickle", "pynvml"))):
        source = Path(spec.origin or "")
        own = archives.contents(source.parent) if spec.submodule_search_locations else {}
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
        archives.pack(sources, archive)
        archives.ship(remote, archive, remote.worker, "the worker", progress)
