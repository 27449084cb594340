"""Measuring with a progress bar, and a sweep that goes on without its caller."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from ..dispatch.jobs import JobRunner
from ..record.schema import Entry, Failed
from ..request.request import Request
from ..storage import results, script_output, store
from ..user.errors import Error, printable
from ..views.progress import progress_bar
from .comparison import Comparison, comparison_data, whole_entries

_Result = TypeVar("_Result")


def conclude(runner: JobRunner) -> list[Entry]:
    """A job's records and failures. It is an Error if all variants failed."""
    entries: list[Entry] = list(runner.entries())
    if all("error" in entry for entry in entries):
        messages = list(dict.fromkeys(map(script_output.error_text, cast(list[Failed], entries))))
        raise Error(messages[0] if len(messages) == 1 else "\n".join(["Every variant failed.", *messages]))
    return entries


def measure(requests: Sequence[Request], make_result: Callable[[list[Entry]], _Result]) -> _Result:
    """Measure and wait. `make_result` gets the records and failures."""
    with progress_bar() as progress:
        runner = JobRunner.start(requests, progress, waiting=True)
        with runner.abandoned_on_failure():
            runner.wait(progress)
    runner.forget()
    result = make_result(conclude(runner))
    if runner.unsaved:
        error = Error(f"{runner.unsaved} The measurement itself succeeded, and is this error's `result`.")
        error.result = result
        raise error from runner.unsaved
    if isinstance(result, Comparison):
        tuning = comparison_data(result).tuning
        results.save(whole_entries(result), tuning.as_json() if tuning else None)
    return result


def try_out(requests: Sequence[Request]) -> list[Entry]:
    """Measure latencies alone, for rating and tuning. The runs stay out of the history."""
    entries: list[Entry] = measure([replace(request, with_layers=False) for request in requests], list)
    store.discard(*(entry["id"] for entry in entries if "error" not in entry))
    return entries


class Job:
    """The result of `submit`. It outlives its connection and this process: `jobs()` finds it again."""

    __module__ = "nbprofile"

    def __init__(self, runner: JobRunner) -> None:
        self._dispatch = runner

    @property
    def id(self) -> str:
        return self._dispatch.id

    @property
    def status(self) -> str:
        """`queued`, `running`, `done`, `failed` or `cancelled`. Asking also stores the runs that have finished.

        While a machine cannot be reached, it is the last that was known, and `log` says why.
        """
        self._dispatch.poll()
        return self._dispatch.status

    @property
    def log(self) -> str:
        """What has happened so far, on each machine."""
        self._dispatch.poll()
        return self._dispatch.log

    def result(self) -> Comparison:
        """Wait for the end. An interrupt stops the waiting, and not the job."""
        with progress_bar() as progress:
            self._dispatch.wait(progress)
        return Comparison(conclude(self._dispatch))

    def cancel(self) -> None:
        """End the job's processes. Runs that have finished are kept, and a job that has finished stays `done`."""
        with progress_bar() as progress:
            progress("cancelling", 0)
            self._dispatch.cancel(progress)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        facts = self._dispatch.describe()
        about = f"{facts['status']}, {', '.join(facts['models'])} on {', '.join(facts['machines'])}"
        return printable(f"<Job {self.id}: {'. '.join(filter(None, [about, facts['problem']]))}>")


def describe(job: Job) -> dict[str, Any]:
    """What was last known of a job, as `JobRunner.describe` gives it. It connects to no machine."""
    return job._dispatch.describe()


def needs_polling(job: Job) -> bool:
    """Whether it still runs, or has files left on a machine. Its `status` polls."""
    return not job._dispatch.is_cleaned_up
