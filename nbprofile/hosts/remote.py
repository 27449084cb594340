"""An SSH host: sets it up inside one folder, and keeps what was sent to it."""

import hashlib
import importlib.util
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypedDict, TypeVar

import msgspec

from ..storage import files
from ..storage.digests import digests
from ..user import console
from ..user.errors import Error
from ..worker.shared.json_types import Json
from . import agent, outputs, registry, schedulers, wheels
from .faults import Fault, Unreachable, is_connection_fault
from .host import WORKER, Host, Progress
from .link import Link, disk_full
from .registry import Machine
from .schedulers.base import Answer
from .ssh.login import Unanswered

_Answer = TypeVar("_Answer")

_CHUNK = 1 << 18
_SLOW_CALLS = (
    "pip_install",
    "unpack",
    "unsettle",
    "take_cached",
    "execute",
    "submit",
    "make_writable",
    "keep_outputs",
    "pack_outputs",
)
_TRIES = 3
_HUNG_S = 2
_INSTALL_TIMEOUT_S = 600


class Facts(TypedDict):
    """What a machine says of itself. Some of it goes into the names of files here, hence the patterns."""

    python: Annotated[str, msgspec.Meta(pattern=r"\A\d+\.\d+\.[\w+]+\Z")]
    executable: str
    system: str
    architecture: Annotated[str, msgspec.Meta(pattern=r"\A\w{1,20}\Z")]
    glibc: Annotated[str, msgspec.Meta(pattern=r"\A(\d+(\.\d+)+)?\Z")]
    root: str


class Left(msgspec.Struct):
    """The names of what is still in our folder."""

    jobs: list[str]
    outputs: list[str]


def _worker_files() -> dict[str, Path]:
    """The worker, and the libraries in pure Python that it brings along."""
    found = wheels.contents(WORKER)
    for spec in filter(None, map(importlib.util.find_spec, ("cloudpickle", "pynvml"))):
        source = Path(spec.origin or "")
        own = wheels.contents(source.parent) if spec.submodule_search_locations else {}
        found.update(
            {f"brought/{spec.name}/{name}": path for name, path in own.items()} or {f"brought/{source.name}": source}
        )
    return found


class Remote(Host):
    poll_s = (0.1, 0.1)

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.link = Link(machine)
        self._facts: dict[str, str] = {}
        self._worker = ""
        self._hung: tuple[float, Unreachable] | None = None

    def _retried(self, action: Callable[[], Any]) -> Any:
        """Every function of the agent can be repeated. A machine that was never reached gets one try."""
        # Several jobs on a machine that hangs should not each wait for it.
        if self._hung and time.monotonic() - self._hung[0] < _HUNG_S:
            raise self._hung[1]
        tries_left = _TRIES if self._facts else 1
        while True:
            try:
                answer = action()
            except Fault as fault:
                tries_left -= 1
                if isinstance(fault, Unreachable) and fault.timed_out:
                    self._hung = (time.monotonic(), fault)
                elif isinstance(fault, Unreachable) and tries_left:
                    console.sleep(0.2)
                    continue
                if is_connection_fault(fault) and not isinstance(fault, Unanswered):
                    registry.note_failure(self.machine, fault)
                raise
            registry.note_answer(self.machine)
            return answer

    def _call(self, function: str, **arguments: Any) -> Any:
        slow = {"timeout_s": _INSTALL_TIMEOUT_S + 30} if function in _SLOW_CALLS else {}
        return self._retried(lambda: self.link.call(function, arguments, None, **slow))

    def execute(self, command: Sequence[str]) -> Answer:
        status, out, err = self._call("execute", command=list(command))
        return Answer(int(status), str(out), str(err))

    def find_scheduler(self) -> str | None:
        """The scheduler that answers there. Unless the machine's is to be found out, there must be one."""
        wanted = self.machine.scheduler
        found = schedulers.detect(self.execute, only_pbs=wanted == "pbs")
        if found is None and wanted:
            kind = "Neither Torque nor PBS Pro" if wanted == "pbs" else "No scheduler"
            remedy = (
                "If it needs a module, pass that as `--setup`; for a plain host, name no scheduler and no node type."
            )
            raise Fault("scheduler", f"{kind} answers on {self.machine.name}.", remedy)
        return found

    def facts(self) -> dict[str, str]:
        try:
            self._facts = dict(msgspec.convert(self._call("describe", folder=self.machine.dir), Facts))
        except msgspec.ValidationError as error:
            raise Fault(
                "Python", f"{self.machine.name} described itself wrongly: {error}.", "Pass another `--python`."
            ) from None
        return self._facts

    def settle(self) -> int:
        """Create our folder, and tell how many bytes are free in it."""
        free = int(self._call("settle", root=self._facts["root"]))
        registry.update(self.machine, settled=True)
        return free

    def unsettle(self) -> Left:
        """After `facts`: delete our folder, unless it holds jobs. What scripts wrote stays."""
        return self._checked(Left, "unsettle", root=self._facts["root"])

    def _checked(self, kind: type[_Answer], function: str, **arguments: Any) -> _Answer:
        try:
            return msgspec.convert(self._call(function, **arguments), kind)
        except msgspec.ValidationError as error:
            raise Error(f"{self.machine.name} sent an answer that cannot be read ({error}). Try again.") from None

    def can_follow(self, folder: str) -> bool:
        """Whether a job's folder is there, and its progress can be told from there."""
        return bool(self._call("can_follow", folder=folder, has_scheduler=self.machine.scheduler not in (None, "none")))

    @contextmanager
    def noting_state(self) -> Iterator[None]:
        """What happens inside tells whether the machine works. An interrupt tells nothing."""
        with registry.busy(self.machine, "connecting"):
            try:
                yield
            except Error as error:
                # A question that the user has declined says nothing of the machine.
                if not (isinstance(error, Unanswered) and console.can_ask()):
                    registry.note_failure(self.machine, error)
                raise
            registry.note_available(self.machine)

    def set_up(self, progress: Progress) -> None:
        with self.noting_state():
            progress("connecting", 0)
            self.facts()
            self.settle()
            self.install_worker(progress)

    def install_worker(self, progress: Progress) -> None:
        sources = _worker_files()
        name = f"worker-{hashlib.sha256(repr(digests(list(sources.values()))).encode()).hexdigest()[:16]}"
        self._worker = f"{self._facts['root']}/code/{name}"
        if not self._call("exists", path=self._worker):
            archive = files.folder("runtimes") / f"{name}.zip"
            wheels.pack(sources, archive)
            self._ship(archive, self._worker, "the worker", progress)

    def install_runtime(self, runtime: str, progress: Progress) -> str | None:
        name, version = self.machine.name, wheels.release(agent.version_of(runtime))
        theirs = self._call("version_of", package=runtime)
        # Their Python may have it without its package's metadata, so the worker has the last word.
        if self.machine.own_runtime or (theirs and version in (wheels.release(str(theirs)), None)):
            return None
        # Their torch, or their build for a GPU, fits their driver. Another would take gigabytes, or hide the GPU.
        if theirs and (runtime == "torch" or self._call("is_accelerated", package=runtime)):
            return None
        target = f"{self._facts['root']}/code/{wheels.build_name(runtime, version, self._facts)}"
        if not self._call("exists", path=target):
            wanted, root = f"{runtime}=={version}" if version else runtime, self._facts["root"]
            with registry.busy(self.machine, "configuring"):
                progress(f"installing {runtime}", 0)
                if not self._call(
                    "pip_install", root=root, requirement=wanted, target=target, timeout_s=_INSTALL_TIMEOUT_S
                ):
                    progress(f"fetching {runtime} here", 0)
                    self._ship(wheels.fetch(runtime, version, self._facts, name), target, runtime, progress)
        return target

    def _ship(self, archive: Path, target: str, what: str, progress: Progress) -> None:
        root = self._facts["root"]
        there = f"{root}/tmp/{secrets.token_hex(8)}/archive.zip"
        self._upload(archive, there, *digests([archive])[0], 0, lambda done: progress(f"sending {what}", done))
        self._call("unpack", root=root, archive=there, target=target)

    def _upload(
        self, path: Path, there: str, digest: str, size: int, cache_bytes: int, progress: Callable[[float], None]
    ) -> None:
        if size > _CHUNK and size > self.settle():
            raise disk_full(self.machine)

        def chunks() -> Iterator[bytes]:
            shown = 0.0
            with path.open("rb") as file:
                for sent in range(0, size, _CHUNK):
                    if time.monotonic() - shown > 0.2:
                        shown = time.monotonic()
                        progress(sent / size)
                    # A file that shrinks meanwhile is filled up, and then fails its check.
                    wanted = min(_CHUNK, size - sent)
                    yield file.read(wanted).ljust(wanted, b"\0")

        arguments = {"root": self._facts["root"], "path": there, "digest": digest, "cache_bytes": cache_bytes}
        self._retried(lambda: self.link.call("receive", arguments, (size, chunks())))

    def job_folder(self, job_id: str, part: int = 0) -> str:
        # Two machines of one job may share a home folder.
        return f"{self._facts['root']}/jobs/{job_id}.{part}"

    def send(self, folder: str, paths: Iterable[Path], progress: Progress) -> Callable[[str], str]:
        paths = list(dict.fromkeys(paths))

        # Files keep their whole paths, and so find each other there as they do here.
        def there(path: str) -> str:
            return f"{folder}/files{path}"

        known = {there(str(path)): (path, *found) for path, found in zip(paths, digests(paths), strict=True)}
        missing, sent = list(known), set()
        cache_bytes = int(self.machine.cache_gb * 2**30) if self.machine.cache else 0

        def not_cached(targets: Sequence[str]) -> list[str]:
            wanted = [(*known[target][1:], target) for target in targets]
            left = set(self._call("take_cached", root=self._facts["root"], wanted=wanted)) if cache_bytes else targets
            return [target for target in targets if target in left]

        for target in not_cached(missing):
            path, digest, size = known[target]
            if digest not in sent or not_cached([target]):
                text = f"sending {path.name} ({size / 1e6:,.0f} MB)" if size > 1e6 else "sending files"
                self._upload(path, target, digest, size, cache_bytes, lambda done, text=text: progress(text, done))  # type: ignore[misc]
                sent.add(digest)
        return there

    def start(self, folder: str, request: Json) -> None:
        self._call("start", folder=folder, worker=self._worker, request=request, cwd=folder)

    def make_writable(self, folder: str, paths: Iterable[str]) -> None:
        self._call("make_writable", folder=folder, paths=list(paths))

    def expect_outputs(self, folder: str, inputs: Iterable[str], cwds: Iterable[str]) -> None:
        self._call("note_inputs", folder=folder, paths=list(inputs), cwds=list(cwds))

    def save_outputs(self, folder: str, name: str, cancelled: bool, progress: Progress) -> str | None:
        # A batch job that has sent its last result is about to end by itself.
        if cancelled or not self._call("await_exit", folder=folder):
            self.stop(folder)
        return outputs.save(self._call, self.machine, folder, name, cancelled, progress)

    def _full_disk(self) -> str:
        return str(disk_full(self.machine))
