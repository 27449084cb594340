"""A job: some requests, measured on one or more machines at once. Any process can take it up from its folder."""

import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import msgspec

from ..analysis.phrases import count
from ..hosts import registry
from ..hosts.host import Progress
from ..record.schema import Entry, Record
from ..request.request import Request
from ..storage import files, peaks, results, store
from ..user import console
from ..user.errors import Error
from ..worker.shared.json_types import Json
from ..worker.shared.messages import ProfileRequest, Variant
from .accelerators import plan_on_devices
from .job_files import LASTING, STATE, JobFiles, JobState, new_state
from .part import Part, quietly, was_cancelled

_POLL_S = 0.05
# A machine that cannot be reached for this long is left to go on by itself.
RECONNECT_S = 30
_KEEP_S = 30 * 24 * 3600
_NOTHING_STARTED = "Nothing was started."


class JobRunner:
    """Starts a job's parts, polls them, and stores their runs."""

    def __init__(self, folder: Path, state: JobState, stored_in: JobFiles | None) -> None:
        """A job that only its caller waits for, on this machine alone, is stored nowhere."""
        self.id, self.folder, self._state, self._files = folder.name, folder, state, stored_in
        self._records: dict[str, Record] = {}
        # Set when a run was measured and could not be saved.
        self.unsaved: Error | None = None
        # Set while the caller that started it waits, and will make its result.
        self._awaited = False
        self.parts = [
            Part(part, [state["variants"][index] for index in part["variants"]], folder, self._keep)
            for part in state["parts"]
        ]

    @classmethod
    def start(cls, requests: Sequence[Request], progress: Progress, waiting: bool) -> Self:
        """With `waiting`, the caller stays until the end, and work on this machine ends if the caller dies."""
        machines = {on: registry.locate(on) for on in dict.fromkeys(request.options["on"] for request in requests)}
        folder = files.folder("jobs") / secrets.token_hex(4)
        try:
            with files.writing(folder):
                folder.mkdir(mode=0o700)
            progress("preparing", 0)
            variants, specs = zip(*plan_on_devices(requests, folder, progress), strict=True)
            shares: dict[tuple[registry.Machine, str | None], list[int]] = {}
            for index, request in enumerate(requests):
                if specs[index]:
                    shares.setdefault(machines[request.options["on"]], []).append(index)
            state = new_state(list(variants), shares, trial=not all(request.with_layers for request in requests))
            stored = not waiting or bool(set(shares) - {(registry.LOCAL, None)})
            job = cls(folder, state, JobFiles(folder) if stored else None)
        except BaseException as cause:
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(cause, KeyboardInterrupt):
                raise KeyboardInterrupt(_NOTHING_STARTED) from None
            raise
        job._awaited = waiting
        with job.abandoned_on_failure(), job.locked():
            job._launch(specs, progress, waiting)
        if not waiting and job.problem and job.status != "failed":
            console.warn(job.problem)
        if not waiting and (unreached := job._unreached()):
            console.warn(f"Whether the job {job.id} has started is not known yet. {unreached}")
        return job

    def _launch(self, specs: Sequence[Variant], progress: Progress, waiting: bool) -> None:
        # All machines are set up before any measures, since setting one up loads this one.
        ready = []
        for number, part in enumerate(self.parts):
            own = [specs[index] for index in part.state["variants"]]
            prefix = "" if part.machine == registry.LOCAL else f"{part.name}: "
            try:
                ready.append((part, part.prepare(self.id, number, own, _prefixed(prefix, progress), self._save)))
            except Error as error:
                part.fail(str(error))
        for number, (part, variants) in enumerate(each for each in ready if each[1]):
            # The worker deletes this folder if its client dies. A stored job's own files must outlast that.
            scratch = part.state["folder"] if self._files else str(self.folder)
            request: ProfileRequest = {
                "task": "profile",
                "id": f"{self.id}.{number}",
                "variants": variants,
                "known_peaks": peaks.known(),
                "attached": (waiting and part.machine == registry.LOCAL and scratch) or False,
            }
            try:
                part.start(request, self._save)
            except Error as error:
                part.fail(str(error))

    @classmethod
    def open(cls, folder: Path) -> Self:
        try:
            stored_in = JobFiles(folder)
            return cls(folder, stored_in.read(), stored_in)
        except (OSError, ValueError, LookupError, TypeError, msgspec.ValidationError):
            raise Error(f"The job in {folder} is damaged. Delete that folder.") from None

    def _save(self) -> None:
        if self._files:
            self._files.write(self._state)

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[bool]:
        """Lock the job against other processes, load their changes, and save ours. Yields whether it got the lock."""
        if not self._files or not self.folder.exists():
            yield True
            return
        with self._files.locked(wait) as taken:
            if self._files.has_changed() and taken:
                with suppress(OSError, ValueError, LookupError, TypeError):
                    self._files.refresh(self._state)
            had_more = taken and any(part.has_more for part in self.parts)
            try:
                yield taken
            finally:
                if taken:
                    self._save_and_clean_up()
                if had_more and not any(part.has_more for part in self.parts):
                    self._save_result()

    def _save_result(self) -> None:
        if self.describe()["runs"] and not self._awaited and not self._state.get("trial"):
            results.save(self.entries())

    def _save_and_clean_up(self) -> None:
        try:
            self._save()
        except Error as error:
            self.unsaved = self.unsaved or error
        if self.is_cleaned_up:
            for path in self.folder.iterdir():
                if path.name not in LASTING:
                    path.unlink() if path.is_file() else shutil.rmtree(path, ignore_errors=True)

    def _keep(self, record: Record) -> None:
        self._records[record["id"]] = record
        try:
            store.save(record)
        except Error as error:
            self.unsaved = error
            if self._files:
                # The machine keeps the results until they can be saved.
                raise

    @property
    def is_cleaned_up(self) -> bool:
        """Whether it is over, and nothing of it is left on any machine."""
        return all(part.is_over and part.state["folder"] is None for part in self.parts)

    def poll(self, progress: Progress = quietly) -> None:
        with self.locked(wait=False) as taken:
            for part in self.parts if taken else ():
                part.poll(progress)

    def wait(self, progress: Progress) -> None:
        """Returns when every part is over, or has been out of reach for too long."""
        for part in self.parts:
            part.try_afresh()
        while True:
            self.poll(progress)
            going = [part for part in self.parts if part.has_more]
            going = [part for part in going if not part.lost or time.monotonic() - part.lost[0] < RECONNECT_S]
            if not going:
                for sentence in self._files_to_fetch():
                    console.warn(sentence)
                return
            texts = [
                ("" if part.machine == registry.LOCAL and len(self.parts) == 1 else f"{part.name}: ") + part.doing
                for part in going
            ]
            done = sum(1 if part.is_over else part.progress[1] for part in self.parts)
            progress("; ".join(texts), done / len(self.parts))
            console.sleep(1 if all(part.lost for part in going) else _POLL_S)

    def _files_to_fetch(self) -> list[str]:
        return [
            f"What the script wrote is still on {part.machine.name}. `nbprofile jobs {self.id}` fetches it."
            for part in self.parts
            if part.is_over and part.has_more
        ]

    def _still_running(self, reasons: Sequence[str] = ()) -> str | None:
        names = " and ".join(dict.fromkeys(part.machine.name for part in self.parts if part.may_run))
        remedy = f"Cancel it again with `nbprofile jobs {self.id} --cancel`."
        return " ".join([f"The job {self.id} may still run on {names}.", *reasons, remedy]) if names else None

    def cancel(self, progress: Progress = quietly) -> None:
        """Stop every part. If one may still run, an Error or the text of an interrupt says where."""
        reasons = []
        try:
            with self.locked():
                # This machine comes first: another may take long to answer.
                for part in sorted(self.parts, key=lambda part: (part.machine != registry.LOCAL, part.may_run)):
                    try:
                        part.stop()
                    except Error as error:
                        reasons.append(str(error))
                for part in (part for part in self.parts if part.is_over):
                    part.try_afresh()
                    part.poll(progress)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(self._still_running() or self._outcome()) from None
        if going := self._still_running(list(dict.fromkeys(reasons))):
            raise Error(going)

    def _outcome(self) -> str:
        """Says what has become of a job that was to be cancelled, and runs no more."""
        if not any(part.state.get("started", True) for part in self.parts):
            return _NOTHING_STARTED
        runs = self.describe()["runs"]
        return " ".join(
            [
                "It was stopped." if self.status == "cancelled" else "It had already ended.",
                *([f"The history has its {count(len(runs), 'finished run')}: {', '.join(runs)}."] if runs else []),
                *filter(None, [self.problem]),
                *(f"The files that it wrote are in {place}." for place in self._output_places()),
                *self._files_to_fetch(),
            ]
        )

    def abandon(self) -> str:
        """Cancel the job, and forget it unless something is left on a machine. Returns what became of it."""
        try:
            self.cancel()
        except Error as error:
            return str(error)
        finally:
            self.forget()
        return self._outcome()

    @contextmanager
    def abandoned_on_failure(self) -> Iterator[None]:
        """Abandon the job if the block raises. An interrupt's text, or else a warning, says what is left of it."""
        try:
            yield
        except KeyboardInterrupt:
            raise KeyboardInterrupt(self.abandon()) from None
        except BaseException:
            outcome = self.abandon()
            if not self.is_cleaned_up or self._output_places():
                console.warn(outcome)
            raise

    def forget(self) -> None:
        if self.is_cleaned_up:
            shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def status(self) -> str:
        going = [part for part in self.parts if not part.is_over]
        if going:
            return "running" if any(part.state["running"] for part in going) else "queued"
        by_scheduler = self.parts and all(part.state.get("cancelled") for part in self.parts)
        if by_scheduler or any(map(was_cancelled, self._state["variants"])):
            return "cancelled"
        return "done" if any(variant.get("finished") for variant in self._state["variants"]) else "failed"

    def _errors(self) -> list[str]:
        return [each["error"] for each in self._state["variants"] if "error" in each and not was_cancelled(each)]

    @property
    def problem(self) -> str | None:
        """Says how many of its variants failed and why, or is None if none did."""
        errors, total = self._errors(), len(self._state["variants"])
        share = [f"{len(errors)} of {total} parts failed."] if total > 1 else []
        return " ".join([*share, *dict.fromkeys(errors)]) if errors else None

    def _output_places(self) -> list[str]:
        return [place for part in self.parts if (place := part.state.get("files"))]

    def _unreached(self) -> str | None:
        reasons = [f"{part.name}: {part.lost[1]}" for part in self.parts if part.lost and part.has_more]
        return " ".join(dict.fromkeys(reasons)) or None

    @property
    def log(self) -> str:
        sent = {index for part in self.parts for index in part.state["variants"]}
        lines = [f"failed: {each['error']}" for index, each in enumerate(self._state["variants"]) if index not in sent]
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
            "parts": len(settings),
            "failed": len(self._errors()),
            "problem": self.problem,
            "unreached": self._unreached(),
            "files": self._output_places(),
        }

    def entries(self) -> list[Entry]:
        """Returns, for each request, its record, or its heading with an `error`."""
        lost = {index: part.lost[1] for part in self.parts if part.lost for index in part.state["variants"]}
        found: list[Entry] = []
        for index, variant in enumerate(self._state["variants"]):
            heading = variant["heading"]
            if heading["id"] in self._records:
                found.append(self._records[heading["id"]])
            elif variant.get("finished"):
                try:
                    found.append(store.read(heading["id"]))
                except Error:
                    found.append({**heading, "error": f"Its run {heading['id']} was deleted or is damaged."})
            else:
                later = f"The job goes on there: collect it later with `nbprofile jobs {self.id}`."
                found.append({**heading, "error": variant.get("error") or f"{lost.get(index, '')} {later}".strip()})
        return found


def _prefixed(prefix: str, progress: Progress) -> Progress:
    return lambda text, fraction: progress(prefix + text, fraction)


def stored_jobs() -> list[JobRunner]:
    """Returns the jobs, newest first. Those that ended a month ago are dropped; their runs stay."""
    found = []
    for path in (files.home() / "jobs").glob(f"*/{STATE}"):
        try:
            job = JobRunner.open(path.parent)
            if job.is_cleaned_up and time.time() - path.stat().st_mtime > _KEEP_S:
                job.forget()
            else:
                found.append(job)
        except Error as error:
            if path.exists():
                console.warn(f"Left out of the jobs: {error}")
    return sorted(found, key=lambda job: str(job.describe()["created"]), reverse=True)
