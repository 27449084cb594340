"""What each command does. The command line prints the outcome, and the magic returns it."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ..api import functions
from ..api.comparison import Comparison
from ..api.run import Run
from ..request.options import OPTIONS
from ..request.request import is_sweep
from ..storage import store
from ..user.errors import Error, did_you_mean
from .lab import open_lab

if TYPE_CHECKING:
    import pandas as pd

    from ..api.job import Job

FAILED = 2
_GATE_STATUS = {"passed": 0, "failed": 1, "unclear": 3}


class Outcome(NamedTuple):
    result: Run | Comparison | Job | pd.DataFrame | str | None
    status: int = 0
    # For standard error.
    messages: Sequence[str] = ()
    # To print as it is, after the result.
    code: str = ""


def _asked_for(arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The model or models, and the options."""
    options = {}
    for name, option in OPTIONS.items():
        values = getattr(arguments, name)
        if values is None:
            continue
        if len(values) > 1 and not option.adds_up and not option.axis:
            raise Error(f"{option.flags[-1]} is given {len(values)} times, and cannot make a sweep. Give it once.")
        options[name] = values if len(values) > 1 else values[0]
    return arguments.models if len(arguments.models) > 1 else next(iter(arguments.models), None), options


def _tune(arguments: argparse.Namespace) -> Outcome:
    from ..api.tuning import search
    from ..views.code.deployment import announcement, winner

    model, options = _asked_for(arguments)
    result = search(model, arguments.max_latency_ms, arguments.min_accuracy, **options)
    sentence, lines = winner(result)
    return Outcome(result, code=announcement(result)) if lines else Outcome(result, FAILED, [f"error: {sentence}"])


def _run(arguments: argparse.Namespace) -> Outcome:
    models, options = _asked_for(arguments)
    if arguments.detach:
        job = functions.submit(models, **options)
        return Outcome(job, 0, [f"Submitted. `nbprofile jobs {job.id}` waits for it, and shows the result."])
    try:
        result = (
            functions.sweep(models, **options) if is_sweep(models, options) else functions.profile(models, **options)
        )
    except Error as error:
        if error.result is None:
            raise
        return Outcome(error.result, FAILED, [f"error: {error.__cause__}"])
    return _with_failures(result)


def _with_failures(result: Run | Comparison) -> Outcome:
    rows = result._compared.rows if isinstance(result, Comparison) else []
    failures = [f"error: {row['run']} failed: {row['error']}" for row in rows if row["error"]]
    return Outcome(result, FAILED if failures else 0, failures)


def _show(arguments: argparse.Namespace) -> Outcome:
    return Outcome(functions.open_result(arguments.run))


def _compare(arguments: argparse.Namespace) -> Outcome:
    comparison = functions.compare(*arguments.runs)
    if arguments.fail_slower is None:
        return Outcome(comparison)
    from ..analysis.compare import gate

    # A variant that failed has not been shown to be fast enough, and a failed baseline leaves nothing to judge by.
    # Runs that are named one by one are judged by themselves, whatever else failed in their sweep.
    names_a_result = any(isinstance(functions.open_result(each), Comparison) for each in arguments.runs)
    if names_a_result and (failed := _with_failures(comparison)).status:
        return failed
    # Where the first file holds several runs, each later run is checked against its like.
    baselines = 1 if len(arguments.runs) == 1 else len(functions.runs_in(arguments.runs[0]))
    sides = comparison._compared.sides
    candidates = [(side.label, side.record) for side in sides[baselines:]]
    verdict, lines = gate.check([side.record for side in sides[:baselines]], candidates, arguments.fail_slower)
    return Outcome(comparison, _GATE_STATUS[verdict], lines)


def _delete(arguments: argparse.Namespace) -> Outcome:
    return Outcome(None, 0, store.delete(*arguments.runs))


def _jobs(arguments: argparse.Namespace) -> Outcome:
    from ..analysis import tables

    jobs = {job.id: job for job in functions.jobs()}
    if arguments.job is None:
        if arguments.log or arguments.cancel:
            raise Error("--log and --cancel need a job's id. `nbprofile jobs` lists them.")
        rows = [{"status": job.status, **job._dispatch.describe()} for job in jobs.values()]
        lost = [row["unreached"] for row in rows if row["unreached"]]
        return Outcome(tables.jobs(rows), 0, [f"warning: a status may be out of date. {error}" for error in lost[:1]])
    if arguments.job not in jobs:
        raise Error(
            f'There is no job "{arguments.job}".{did_you_mean(arguments.job, jobs)} `nbprofile jobs` lists them.'
        )
    job = jobs[arguments.job]
    if arguments.cancel:
        job.cancel()
        return Outcome(None, 0, [f"The job {job.id} is {job.status}."])
    return Outcome(job.log) if arguments.log else _with_failures(job.result())


def _machine(arguments: argparse.Namespace) -> Outcome:
    from .. import machines

    action = arguments.command.removeprefix("machine ")
    given = {key: value for key, value in vars(arguments).items() if key not in ("command", "output", "json")}
    result = getattr(machines, action)(**given)
    return Outcome(result, FAILED if action == "check" and "failed" in set(result["status"]) else 0)


def _rate(arguments: argparse.Namespace) -> Outcome:
    from ..api.rating import rate

    return Outcome(rate(**{key: getattr(arguments, key) for key in ("device", "on", "runtime", "name", "share")}))


def _leaderboard(arguments: argparse.Namespace) -> Outcome:
    from ..api.rating import leaderboard

    return Outcome(leaderboard(*arguments.shared))


_COMMANDS: dict[str, Callable[[argparse.Namespace], Outcome]] = {
    "run": _run,
    "tune": _tune,
    "show": _show,
    "compare": _compare,
    "history": lambda arguments: Outcome(functions.history()),
    "delete": _delete,
    "jobs": _jobs,
    "rate": _rate,
    "leaderboard": _leaderboard,
    "lab": lambda arguments: open_lab(arguments.passed_on),
    "machine": _machine,
    "devices": lambda arguments: Outcome(functions.devices(arguments.on)),
}


def execute(arguments: argparse.Namespace, instead: Callable[[argparse.Namespace], Outcome] | None = None) -> Outcome:
    """Do a command and write its files. A file that cannot be written does not cost the result."""
    targets = arguments.output or []
    if targets and (
        vars(arguments).get("detach")
        or (arguments.command == "jobs" and (not arguments.job or arguments.log or arguments.cancel))
    ):
        raise Error("There is no result to write yet. Write it with `nbprofile jobs JOB -o FILE`.")
    if targets:
        from ..views.export.formats import check_target

        for target in targets:
            check_target(target)
    outcome = (instead or _COMMANDS[arguments.command.split()[0]])(arguments)
    for target in targets:
        try:
            cast(Run, outcome.result).export(target)
            outcome = outcome._replace(messages=[*outcome.messages, f"Wrote {target}"])
        except Error as error:
            outcome = outcome._replace(status=FAILED, messages=[*outcome.messages, f"error: {error}"])
    return outcome
