"""The Jobs tab."""

import threading
from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from ...api import functions
from ...api.job import Job, describe, needs_polling
from ...user.errors import printable
from ...views.progress import Progress, progress_bar
from . import parts
from .activity import Activity, look_up, warnings_into
from .history import local_time
from .scripted import PrivateHTML, Timer

_MOST_JOBS = 30
_UPDATE_EVERY_S = 3
# Above a list of jobs, "Cancelled." would seem to be about one of them.
_STOPPED = "Stopped asking. No job was changed."


class Tab(parts.Pane):
    def __init__(self, show: parts.Show) -> None:
        self._show, self._list, self._log = show, parts.column(), PrivateHTML()
        self._older, self._left_out = parts.text(), parts.text()
        self._jobs: dict[str, Job] = {}
        # Each job's line, after the facts that it shows. A line that is replaced would swallow a click.
        self._lines: dict[str, tuple[dict[str, Any], Any]] = {}
        self._drawing = threading.Lock()
        self._polling: threading.Thread | None = None
        self._timer = Timer(_UPDATE_EVERY_S, self.refresh)
        again = parts.button("Refresh", self._ask_machines, tooltip="Ask each machine now, and log in if need be")
        # A machine that is slow to answer must not block the buttons.
        self._asking, self._activity = Activity(again, cancelled=_STOPPED), Activity(cancelled=_STOPPED)
        super().__init__(
            parts.row(again),
            self._asking,
            self._activity,
            self._list,
            self._older,
            self._left_out,
            self._log,
            self._timer,
        )

    def refresh(self) -> None:
        """It asks for no password: only Refresh does."""
        if not (self._asking.is_busy or self._activity.is_busy or (self._polling and self._polling.is_alive())):
            self._polling = look_up(
                lambda: self._poll(lambda text, fraction: None),
                lambda _: None,
                lambda words: self._asking.say(words, "nbp-error"),
            )

    def _ask_machines(self) -> None:
        def work() -> None:
            # A job that was polled a moment ago would not be polled again.
            self._jobs = {}
            with progress_bar() as progress:
                self._poll(progress)

        self._asking.start(work, after=[self._polling] if self._polling else [])

    def _poll(self, progress: Progress) -> None:
        """What was last known is drawn before any machine is asked."""
        with warnings_into(self._left_out):
            jobs = functions.jobs()
        self._jobs = {job.id: self._jobs.get(job.id, job) for job in jobs[:_MOST_JOBS]}
        older = f"These are the newest {_MOST_JOBS}; `nbprofile.jobs()` has all." if len(jobs) > _MOST_JOBS else ""
        self._older.value = parts.markup(older, "nbp-quiet")
        self._draw()
        going = list(filter(needs_polling, self._jobs.values()))
        for number, job in enumerate(going):
            progress(f"asking about {job.id}", number / len(going))
            # Asking for the status polls the job's machines.
            _ = job.status
            self._draw()

    def _draw(self) -> None:
        empty = 'There is no job. "Submit as a job" under Profile starts one, which goes on without this kernel.'
        with self._drawing:
            jobs, lines = list(self._jobs.values()), {}
            for job in jobs:
                facts, drawn = describe(job), self._lines.get(job.id)
                lines[job.id] = drawn if drawn and drawn[0] == facts else (facts, self._line(job, facts))
            self._lines = lines
            parts.replace(self._list, [line for _, line in lines.values()] or [parts.text(empty, "nbp-quiet")])
            self._timer.running = any(map(needs_polling, jobs))

    def _button(self, label: str, job: Job, work: Callable[[Job], str | None], style: str = "") -> Any:
        def attended() -> str | None:
            try:
                return work(self._jobs.get(job.id, job))
            finally:
                self._draw()

        return parts.button(label, lambda: self._activity.start(attended), style)

    def _show_log(self, job: Job) -> None:
        lines = printable(job.log) or "Nothing has happened yet."
        self._log.value = Markup('<div class="nbp-heading">The log of {}</div><pre>{}</pre>').format(job.id, lines)

    @staticmethod
    def _cancel(job: Job) -> str:
        job.cancel()
        status = describe(job)["status"]
        return f"Cancelled the job {job.id}." if status == "cancelled" else f"The job {job.id} had already ended."

    def _line(self, job: Job, facts: dict[str, Any]) -> Any:
        status = facts["status"]
        about = f"{', '.join(facts['models'])} on {', '.join(facts['machines'])} · {local_time(facts['created'])}"
        buttons = [self._button("Log", job, self._show_log)]
        if status in ("queued", "running"):
            buttons.append(self._button("Cancel job", job, self._cancel))
        elif facts["runs"]:
            buttons.append(self._button("Open", job, lambda job: self._show(job.result()), "primary"))
        colour = "warning" if status == "done" and facts["failed"] else status
        line = parts.row(
            parts.text(job.id, "nbp-name"),
            parts.text(status, f"nbp-state nbp-{colour}"),
            parts.text(about, "nbp-quiet").add_class("nbp-grows"),
            *buttons,
        )
        remarks = {
            "nbp-error": facts["problem"],
            "nbp-notice": facts["unreached"] and f"This state may be out of date. {facts['unreached']}",
            "nbp-quiet": facts["files"] and f"What its scripts wrote is in {', '.join(facts['files'])}.",
        }
        said = [parts.text(printable(words), kind) for kind, words in remarks.items() if words]
        return parts.column(line, *said).add_class("nbp-card")
