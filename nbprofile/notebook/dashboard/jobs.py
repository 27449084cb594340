"""The Jobs tab."""

import threading
from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from ... import api
from ...job import Job
from ...record.errors import printable
from ...views.progress import progress_bar
from . import parts
from .activity import Activity
from .history import local_time

_MOST_JOBS = 30


class Tab(parts.Pane):
    def __init__(self, show: parts.Show) -> None:
        self._show, self._list, self._log = show, parts.column(), parts.text()
        self._jobs: dict[str, Job] = {}
        self._drawing = threading.Lock()
        # A machine that is slow to answer must not block the buttons.
        self._asking, self._activity = Activity(), Activity()
        super().__init__(
            parts.row(parts.button("Refresh", self.refresh)), self._asking, self._activity, self._list, self._log
        )

    def refresh(self) -> None:
        """What was last known is drawn before any machine is asked."""

        def work() -> str | None:
            self._jobs = {job.id: self._jobs.get(job.id, job) for job in api.jobs()[:_MOST_JOBS]}
            self._draw()
            going = [job._dispatch for job in self._jobs.values() if not job._dispatch.is_settled]
            with progress_bar() as progress:
                for number, dispatch in enumerate(going):
                    progress(f"asking about {dispatch.id}", number / len(going))
                    dispatch.poll()
            if going:
                self._draw()
            lost = [part.lost[1] for dispatch in going for part in dispatch.parts if part.lost]
            older = (
                f"These are the newest {_MOST_JOBS}; `nbprofile.jobs()` has all."
                if len(self._jobs) == _MOST_JOBS
                else None
            )
            return f"A state may be out of date. {lost[0]}" if lost else older

        self._asking.cancel()
        self._asking.start(work)

    def _draw(self) -> None:
        empty = 'There is no job. "Submit as a job" under Profile starts one, which goes on without this kernel.'
        with self._drawing:
            parts.replace(self._list, list(map(self._line, self._jobs.values())) or [parts.text(empty, "nbp-quiet")])

    def _do(self, work: Callable[[], object]) -> None:
        def attended() -> None:
            try:
                work()
            finally:
                self._draw()

        self._activity.start(attended)

    def _show_log(self, job: Job) -> None:
        lines = printable(job.log) or "Nothing has happened yet."
        self._log.value = Markup('<div class="nbp-heading">The log of {}</div><pre>{}</pre>').format(job.id, lines)

    def _line(self, job: Job) -> Any:
        facts = job._dispatch.describe()
        about = f"{', '.join(facts['models'])} on {', '.join(facts['machines'])} · {local_time(facts['created'])}"
        buttons = [parts.button("Log", lambda: self._do(lambda: self._show_log(job)))]
        if facts["status"] in ("queued", "running"):
            buttons.append(parts.button("Cancel job", lambda: self._do(job.cancel)))
        elif facts["runs"]:
            buttons.append(parts.button("Open", lambda: self._do(lambda: self._show(job.result())), "primary"))
        return parts.row(
            parts.text(job.id, "nbp-name"),
            parts.text(facts["status"], f"nbp-state nbp-{facts['status']}"),
            parts.text(about, "nbp-quiet").add_class("nbp-grows"),
            *buttons,
        ).add_class("nbp-card")
