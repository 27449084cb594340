"""One machine's share of a job: starts its worker, and follows its events."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..analysis.readings import vitals
from ..hosts import registry
from ..hosts.faults import Unreachable
from ..hosts.host import Progress, host_of
from ..hosts.registry import LOCAL, Machine
from ..record import peaks
from ..record.errors import Error
from ..record.fileformat import Record
from . import plans
from .assemble import Collector

Json = dict[str, Any]

_MOST_LOG_LINES = 200
_VITALS_EVERY_S = 2.0


class Part:
    """`state` and `variants` are kept in the job's file. All else is rebuilt from the worker's events."""

    def __init__(self, state: Json, variants: Sequence[Json], folder: Path, keep: Callable[[Record], None]) -> None:
        self.state, self.variants, self._folder, self._keep = state, variants, folder, keep
        self.machine = registry.current(msgspec.convert(state["machine"], Machine))
        self.host = host_of(self.machine)
        self._outputs = 0
        self._collectors: dict[int, Collector] = {}
        self._offset, self._unfinished, self._polled = 0, b"", 0.0
        self._changed = time.monotonic()
        self.progress = ("starting", 0.0)
        # The latest readings of the machine's sensors, in words.
        self.vitals, self._vitals_due_s = "", _VITALS_EVERY_S / 2
        # Since when the machine has not been reached, and why not.
        self.lost: tuple[float, Error] | None = None

    @property
    def name(self) -> str:
        return ":".join(filter(None, [self.machine.name, self.state.get("node_type")]))

    @property
    def is_over(self) -> bool:
        return all("error" in variant or variant.get("finished") for variant in self.variants)

    def _note(self, line: str) -> None:
        if line not in self.state["log"]:
            self.state["log"] = [*self.state["log"][1 - _MOST_LOG_LINES :], line]

    def _fail(self, variant: Json, message: str) -> None:
        if "error" not in variant and not variant.get("finished"):
            unnamed = self.machine != LOCAL and f" {self.machine.name}" not in message
            variant["error"] = f"On {self.name}: {message}" if unnamed else message
            self._note(f"failed: {message}")

    def fail(self, message: str) -> None:
        """Runs that are finished stay."""
        for variant in self.variants:
            self._fail(variant, message)

    def prepare(
        self, job_id: str, number: int, specs: Sequence[Json], progress: Progress, remember: Callable[[], None]
    ) -> list[Json]:
        """Set the machine up and send it the files. Returns the variants as its worker needs them."""
        if self.host.check_node_type(self.state.get("node_type")):
            for variant in self.variants:
                variant["on_gpu_node"] = True
        # A script runs in the user's own environment, and on a login node where it is.
        models = [spec for spec in specs if "runtime" in spec]
        libraries = self.host.set_up(sorted({spec["runtime"] for spec in models}), progress)
        self.state["folder"] = self.host.job_folder(job_id, number)
        remember()
        travels = [self.machine.target != "local" or "runtime" in spec for spec in specs]
        paths = (path for spec, moves in zip(specs, travels, strict=True) if moves for path in plans.files_of(spec))
        there = self.host.send(self.state["folder"], paths, progress)
        return [
            {**plans.relocated(spec, there if moves else str), "library": libraries.get(spec.get("runtime", ""))}
            for spec, moves in zip(specs, travels, strict=True)
        ]

    def start(self, request: Json) -> None:
        self.host.start(self.state["folder"], {**request, "node_type": self.state.get("node_type")})

    def _handle(self, event: Json) -> None:
        kind = event["event"]
        if kind == "progress":
            self.progress = (str(event["text"])[:200], min(1.0, max(0.0, float(event["fraction"]))))
            self.state["running"] = not event.get("waiting")
            self._note(self.progress[0])
        elif kind == "output":
            lines = str(event["text"]).splitlines()
            # Another process may have logged it already.
            self._outputs += 1
            if self._outputs > self.state.get("outputs", 0):
                self.state["outputs"] = self._outputs
                self.state["log"] = [*self.state["log"], *lines][-_MOST_LOG_LINES:]
            self.progress = (next(filter(None, reversed(lines)), self.progress[0])[:200], self.progress[1])
        elif kind == "machine":
            self._outputs = 0
            self._collectors = {n: Collector(variant, self._folder, event) for n, variant in enumerate(self.variants)}
        elif kind == "sample":
            for collector in self._collectors.values():
                collector.add(event)
            # Redrawing loads the machine that is being measured.
            if event["readings"][0]["time_s"] >= self._vitals_due_s:
                self._vitals_due_s = event["readings"][0]["time_s"] + _VITALS_EVERY_S
                self.vitals = vitals(event["readings"])
        elif kind == "end":
            self.fail("The worker ended without a result. Run it again.")
        else:
            collector, variant = self._collectors[event["variant"]], self.variants[event["variant"]]
            collector.add(event)
            if kind == "failed":
                self._fail(variant, str(event["message"])[:4000])
            elif kind == "finished" and not variant.get("finished"):
                self._keep(collector.record())
                variant["finished"] = True
                self._note(f"finished: run {variant['heading']['id']}")
                for measured in collector.new_peaks():
                    peaks.remember(*measured)

    def _read(self) -> str | None:
        """Handle the new events. Once the worker is gone, returns what to tell of variants that did not end."""
        chunk, obituary, waiting, cancelled = self.host.watch(self.state["folder"], self._offset)
        self.state["cancelled"] = cancelled
        if waiting:
            self.progress = (waiting, self.progress[1])
            self._note(waiting)
        if chunk:
            self._changed = time.monotonic()
        self._offset += len(chunk)
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        try:
            for line in lines:
                self._handle(json.loads(line))
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
            self.fail(f"The worker sent results that cannot be read ({error!r:.200}). Run it again.")
        except BaseException:
            # Start over next time, so that no event is missed.
            self._offset, self._unfinished = 0, b""
            raise
        return obituary

    def poll(self) -> None:
        """Take in what has happened. Once all is in, the job's files on the machine are deleted."""
        least_s, most_s = self.host.poll_s
        # The longer nothing has happened, the longer the next look can wait.
        pause_s = min(most_s, max(least_s, (self._polled - self._changed) / 20))
        if self.state["folder"] is None or time.monotonic() - self._polled < pause_s:
            return
        asked = time.monotonic()
        try:
            obituary = None if self.is_over else self._read()
            if obituary:
                self.fail(obituary)
            if self.is_over:
                self.host.discard(self.state["folder"])
                self.state["folder"] = None
            self.lost = None
        except Error as error:
            # Only a lost connection may come back by itself.
            self.lost = (
                self.lost[0] if self.lost else asked if isinstance(error, Unreachable) else -float("inf"),
                error,
            )
            self._note(str(error))
        self._polled = time.monotonic()

    def cancel(self) -> None:
        if self.state["folder"] is not None:
            self.host.stop(self.state["folder"])
            # Runs may have finished since the last look.
            self._read()
        self.fail("It was cancelled.")
        self._polled = 0.0
        self.poll()
