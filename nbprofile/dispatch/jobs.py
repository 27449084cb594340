"""A job: some requests, measured on one or more machines at once. Any process can take it up from its folder."""

import fcntl
import json
import os
import secrets
import shutil
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import msgspec

from ..hosts import registry
from ..hosts.host import Progress
from ..record import files, peaks, store
from ..record.errors import Error
from ..record.fileformat import Record
from ..record.request import Request
from ..record.run import Run
from .part import Part
from .plans import plan_all

Json = dict[str, Any]

_VERSION = 1
_STATE = "job.json"
_POLL_S = 0.05
# A machine that cannot be reached for this long is left to go on by itself.
RECONNECT_S = 30
_KEEP_S = 30 * 24 * 3600


class Dispatch:
    def __init__(self, folder: Path, state: Json, stored: bool) -> None:
        self.id, self._folder, self._state, self._stored = folder.name, folder, state, stored
        self._records: dict[str, Record] = {}
        # Set when a run was measured and could not be saved.
        self.unsaved: Error | None = None
        self.parts = [
            Part(part, [state["variants"][index] for index in part["variants"]], folder, self._keep)
            for part in state["parts"]
        ]

    @classmethod
    def start(cls, requests: Sequence[Request], progress: Progress, waiting: bool) -> Self:
        """With `waiting`, the caller stays until the end, and work on this machine ends if the caller dies."""
        machines = {on: registry.locate(on) for on in dict.fromkeys(request.options["on"] for request in requests)}
        folder = files.folder("jobs") / secrets.token_hex(4)
        job = None
        try:
            with files.writing(folder):
                folder.mkdir(mode=0o700)
            progress("preparing", 0)
            variants, specs = zip(*plan_all(requests, folder, progress), strict=True)
            shares: dict[tuple[registry.Machine, str | None], list[int]] = {}
            for index, request in enumerate(requests):
                if specs[index]:
                    shares.setdefault(machines[request.options["on"]], []).append(index)
            parts = [
                {
                    "machine": msgspec.to_builtins(machine),
                    "node_type": node_type,
                    "variants": indexes,
                    "folder": None,
                    "running": False,
                    "log": [],
                }
                for (machine, node_type), indexes in shares.items()
            ]
            state = {
                "version": _VERSION,
                "created": datetime.now(UTC).isoformat(),
                "variants": variants,
                "parts": parts,
            }
            job = cls(
                folder,
                {**state, "cancelled": False},
                stored=not waiting or bool(set(shares) - {(registry.LOCAL, None)}),
            )
            with job._held():
                job._launch(specs, progress, waiting)
        except BaseException:
            if job:
                job.abandon()
            else:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        return job

    def _launch(self, specs: Sequence[Json], progress: Progress, waiting: bool) -> None:
        # All machines are set up before any measures, since setting one up loads this one.
        ready = []
        for number, part in enumerate(self.parts):
            own = [specs[index] for index in part.state["variants"]]
            prefix = "" if part.machine == registry.LOCAL else f"{part.name}: "
            try:
                ready.append((part, part.prepare(self.id, number, own, _prefixed(prefix, progress), self._save)))
            except Error as error:
                part.fail(str(error))
        for number, (part, variants) in enumerate(ready):
            attached = waiting and part.machine == registry.LOCAL
            request = {
                "task": "profile",
                "id": f"{self.id}.{number}",
                "variants": variants,
                "known_peaks": peaks.known(),
            }
            try:
                part.start(
                    {**request, "attached": attached and (part.state["folder"] if self._stored else str(self._folder))}
                )
            except Error as error:
                part.fail(str(error))

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            state = json.loads((folder / _STATE).read_bytes())
            if state["version"] > _VERSION:
                raise Error(f"The job in {folder} was started by a newer nbprofile. Upgrade nbprofile.")
            return cls(folder, state, stored=True)
        except (OSError, ValueError, LookupError, TypeError, msgspec.ValidationError):
            raise Error(f"The job in {folder} is damaged. Delete that folder.") from None

    def _save(self) -> None:
        content = json.dumps(self._state).encode()
        if self._stored and (not (self._folder / _STATE).exists() or (self._folder / _STATE).read_bytes() != content):
            files.write(self._folder / _STATE, content)

    @contextmanager
    def _held(self, wait: bool = True) -> Iterator[bool]:
        """Takes turns with other processes that follow this job, and learns what they have seen."""
        if not self._stored or not self._folder.exists():
            yield True
            return
        with files.writing(self._folder):
            lock = os.open(self._folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                yield False
                return
            except OSError:
                # Some network file systems have no locks. Runs have fixed ids, so collecting twice does no harm.
                pass
            with suppress(OSError, ValueError):
                seen = json.loads((self._folder / _STATE).read_bytes())
                self._state["cancelled"] = seen["cancelled"]
                for key in ("variants", "parts"):
                    for ours, theirs in zip(self._state[key], seen[key], strict=True):
                        ours.update(theirs)
            try:
                yield True
            finally:
                self._tidy()
        finally:
            os.close(lock)

    def _tidy(self) -> None:
        try:
            self._save()
        except Error as error:
            self.unsaved = self.unsaved or error
        if self.is_settled:
            for path in self._folder.iterdir():
                if path.name not in (_STATE, "lock"):
                    path.unlink() if path.is_file() else shutil.rmtree(path, ignore_errors=True)

    def _keep(self, record: Record) -> None:
        self._records[record["id"]] = record
        try:
            store.save(Run(record))
        except Error as error:
            self.unsaved = error
            if self._stored:
                # The machine keeps the results until they can be saved.
                raise

    @property
    def is_settled(self) -> bool:
        """Whether it is over, and nothing of it is left on any machine."""
        return all(part.is_over and part.state["folder"] is None for part in self.parts)

    def poll(self) -> None:
        with self._held(wait=False) as held:
            for part in self.parts if held else ():
                if part.state["folder"] is None:
                    part.fail("Its start was interrupted. Submit it again.")
                part.poll()

    def wait(self, progress: Progress) -> None:
        """Returns when every part is over, or has been out of reach for too long."""
        while True:
            self.poll()
            going = [part for part in self.parts if not part.is_over]
            going = [part for part in going if not part.lost or time.monotonic() - part.lost[0] < RECONNECT_S]
            if not going:
                return
            texts = [
                ("" if part.machine == registry.LOCAL and len(self.parts) == 1 else f"{part.name}: ")
                + ("reconnecting" if part.lost else part.progress[0] + part.vitals)
                for part in going
            ]
            done = sum(1 if part.is_over else part.progress[1] for part in self.parts)
            progress("; ".join(texts), done / len(self.parts))
            time.sleep(1 if all(part.lost for part in going) else _POLL_S)

    def cancel(self) -> None:
        with self._held():
            unreached = []
            # This machine comes first: another may take long to answer.
            for part in sorted(self.parts, key=lambda part: part.machine != registry.LOCAL):
                try:
                    going = not part.is_over
                    part.cancel()
                    self._state["cancelled"] |= going
                except Error as error:
                    unreached.append(f"The job may still run on {part.machine.name}. {error}")
        if unreached:
            raise Error(f"{' '.join(unreached)} Cancel it again with `nbprofile jobs {self.id} --cancel`.")

    def abandon(self) -> None:
        """End a job that nobody will ask about, and forget it unless something is left on a machine."""
        if not self.is_settled:
            try:
                self.cancel()
            except Error as error:
                warnings.warn(str(error), stacklevel=2)
        self.forget()

    def give_up_on(self, name: str) -> bool:
        """Stop following a machine that is being removed, and tell whether this job had anything left there."""
        with self._held():
            parts = [part for part in self.parts if part.machine.name == name and part.state["folder"]]
            for part in parts:
                part.fail(f"The machine {name} was removed before its results were collected.")
                part.state["folder"] = None
        return bool(parts)

    def forget(self) -> None:
        if self.is_settled:
            shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def status(self) -> str:
        going = [part for part in self.parts if not part.is_over]
        if going:
            return "running" if any(part.state["running"] for part in going) else "queued"
        if self._state["cancelled"] or (self.parts and all(part.state.get("cancelled") for part in self.parts)):
            return "cancelled"
        return "done" if any(variant.get("finished") for variant in self._state["variants"]) else "failed"

    @property
    def log(self) -> str:
        early = {index for part in self.parts for index in part.state["variants"]}
        lines = [f"failed: {each['error']}" for index, each in enumerate(self._state["variants"]) if index not in early]
        return "\n".join([*lines, *(f"{part.name}: {line}" for part in self.parts for line in part.state["log"])])

    def describe(self) -> Json:
        settings = [variant["heading"]["settings"] for variant in self._state["variants"]]
        return {
            "id": self.id,
            "status": self.status,
            "created": self._state["created"],
            "models": list(dict.fromkeys(each["model"] for each in settings)),
            "machines": list(dict.fromkeys(each["machine"] for each in settings)),
            "runs": [variant["heading"]["id"] for variant in self._state["variants"] if variant.get("finished")],
        }

    def entries(self) -> list[Record]:
        """For each request, its record, or its heading with an `error`."""
        stranded = {index: part.lost[1] for part in self.parts if part.lost for index in part.state["variants"]}
        found = []
        for index, variant in enumerate(self._state["variants"]):
            heading = variant["heading"]
            if heading["id"] in self._records:
                found.append(self._records[heading["id"]])
            elif variant.get("finished"):
                try:
                    found.append(store.find(heading["id"])[0]._record)
                except Error:
                    found.append({**heading, "error": f"Its run {heading['id']} was deleted or is damaged."})
            else:
                later = f"The job goes on there: collect it later with `nbprofile jobs {self.id}`."
                found.append({**heading, "error": variant.get("error") or f"{stranded.get(index, '')} {later}".strip()})
        return found


def _prefixed(prefix: str, progress: Progress) -> Progress:
    return lambda text, fraction: progress(prefix + text, fraction)


def stored_jobs() -> list[Dispatch]:
    """Newest first. Jobs that ended a month ago are dropped; their runs stay."""
    found = []
    for path in (files.home() / "jobs").glob(f"*/{_STATE}"):
        try:
            job = Dispatch.open(path.parent)
            if job.is_settled and time.time() - path.stat().st_mtime > _KEEP_S:
                job.forget()
            else:
                found.append(job)
        except Error as error:
            if path.exists():
                warnings.warn(f"Left out of the jobs: {error}", stacklevel=3)
    return sorted(found, key=lambda job: str(job.describe()["created"]), reverse=True)
