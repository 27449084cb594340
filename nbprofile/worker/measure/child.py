"""A process that holds one compiled model, and does what the supervisor asks of it."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import statistics
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from .. import runtimes
from ..inputs.feed import Feed
from ..protocol import Failure, note
from ..runtimes import alternatives
from ..runtimes.session import Counting, Session
from ..shared.json_types import Json
from ..system import hardware
from . import accuracy, outputs, peaks, timing

_PR_SET_PDEATHSIG = 1
# The errands that call the model on the way.
_RUN_THE_MODEL = ("convert", "quantize")


class _Commands:
    """A method per command."""

    _session: Session

    def start(self, runtime: str, variant: Json | None = None) -> Json:
        """Do what is not measured, and so may go on beside other processes."""
        self._runtime = runtimes.load(runtime)
        if variant and hasattr(self._runtime, "read_ahead"):
            with alternatives.named_on_failure(variant):
                self._runtime.read_ahead(variant)
        return {}

    def devices(self) -> Json:
        no_cuda = self._runtime.why_no_cuda() if hasattr(self._runtime, "why_no_cuda") else None
        return {"devices": self._runtime.devices(), "version": self._runtime.VERSION, "no_cuda": no_cuda}

    def try_loading(self, runtime: str, variant: Json) -> Json:
        alternatives.load_plainly(runtime, variant)
        return {}

    def ports(self, variant: Json) -> Json:
        found = self._runtime.ports(variant)
        return {"ports": [{"name": port.name, "dims": port.dims, "dtype": port.dtype.name} for port in found]}

    def convert(self, variant: Json) -> Json:
        return dict(self._runtime.convert(variant))

    def quantize(self, variant: Json) -> Json:
        self._runtime.quantize(variant)
        return {}

    def load(self, variant: Json, like: Json | None, steady_ms: float | None) -> Json:
        """Compile, check and warm up. `like` holds the timed process's settings, and is given to the counted one."""
        self._counted = like is not None
        with alternatives.named_on_failure(variant):
            session = self._session = self._runtime.open_session(variant, None if like is None else Counting(like))
        first_inference_ms = timing.time_calls(session, 0)[0]
        reply = {**session.describe(), "compile_ms": session.compile_ms, "first_inference_ms": first_inference_ms}
        reply["settings"]["batch"] = session.feed.batch * session.replicas
        reply["environment"].update(inputs=session.feed.describe(), dynamic_batch=session.feed.dynamic_batch)
        if session.feed.from_data:
            reply["environment"]["inputs_from_data"] = session.feed.from_data

        # Only a fresh request can be checked: after a fault, a used one may return its previous outputs.
        results = session.outputs()
        if variant.get("labels") and variant["first"]:
            accuracy.head_for_labels(session, variant)
        self._output_shapes = [values.shape for values in results.values()]
        self._notes = session.feed.notes() + outputs.problems(results)
        if self._counted:
            session.read_counters(1)
        # It takes memory, so the timed process does it only where there is no other.
        if variant["first"] and (self._counted or not variant["with_layers"]):
            reply["input_shapes"] = session.feed.shapes
            # A training step has dropout and batch statistics, which make its outputs incomparable.
            alike = "mode" not in variant
            reply["fingerprints"] = outputs.fingerprints(session.feed.values(0), results, session.feed.batch) * alike

        warm = timing.warm_up(self._window, steady_ms)
        if self._counted:
            session.read_counters(warm["calls"])
        elif warm["falling"]:
            self._notes.append(
                note(
                    "warm_up",
                    "The model was still getting faster after 3 s of warm-up. With more `seconds`, that matters less.",
                )
            )
        self._latency_ms = warm["latency_ms"]
        # The first inference and the warm-up were laps too.
        self._earlier_laps = 2
        self._laps: list[list[float]] = []
        self._lap_cost_s, self._open_lap = 0.0, False
        reply.update(warmup_iterations=warm["calls"], steady_ms=warm["latency_ms"], counts_again=session.counts_again)
        reply.update(helpers=list(session.helpers), has_room=session.has_room())
        return {**reply, "peak_memory_mb": hardware.peak_memory_mb()}

    def _window(self, seconds: float) -> list[float]:
        if self._session.requests > 1:
            return list(timing.overlapped_turn(self._session, seconds)["latency_ms"])
        return timing.time_calls(self._session, seconds)

    def turn(self, seconds: float, offset: int, most_calls: int | None) -> Json:
        session = self._session
        if session.feed.varies:
            session.bind(session.feed.values(offset))
        if self._counted:
            self._count(seconds)
            return {}
        if session.requests > 1:
            turn = timing.overlapped_turn(session, seconds)
        else:
            turn = timing.serial_turn(session, seconds, self._latency_ms)
        del turn["latency_ms"][most_calls or len(turn["latency_ms"]) :]
        if session.call_alone:
            turn["alone_ms"] = statistics.median(timing.time_calls(session, seconds, 2, session.call_alone))
        return turn

    def evaluate(self, variant: Json) -> Json:
        return accuracy.evaluate(self._session, variant)

    def keep_busy(self, seconds: float) -> Json:
        latencies = self._window(seconds)
        return {"calls_per_s": self._session.requests * 1e3 / statistics.fmean(latencies)}

    def _count(self, seconds: float) -> None:
        if not self._open_lap:
            self._laps.append([])
        least = 3 if self._latency_ms < timing.COLD_MATTERS_MS else 1
        self._laps[-1] += timing.time_calls(self._session, seconds, least)
        # Where reading the counters takes longer than the calls did, a lap spans several turns.
        self._open_lap = sum(self._laps[-1]) / 1e3 < self._lap_cost_s
        if not self._open_lap:
            started = time.perf_counter()
            self._session.read_counters(len(self._laps[-1]))
            self._lap_cost_s = time.perf_counter() - started

        results = self._session.outputs()
        if [values.shape for values in results.values()] != self._output_shapes:
            message = (
                "The outputs' shapes vary from call to call, so the work depends on the inputs. Use typical `data`."
            )
            self._notes.append(note("varying_output", message))
        if self._session.feed.varies:
            self._notes += outputs.problems(results)

    def finish(self, first: bool) -> Json:
        reply: Json = {"notes": self._notes, "peak_memory_mb": hardware.peak_memory_mb()}
        if self._counted:
            if self._open_lap:
                self._session.read_counters(len(self._laps[-1]))
            kept = [self._earlier_laps + number for number in timing.undisturbed(self._laps)]
            reply["kernels"] = self._session.kernels(kept)
            reply["figures"] = dict(self._session.figures())
            calls = [ms for number in timing.undisturbed(self._laps) for ms in self._laps[number]]
            inside_ms = sum(kernel["time_ms"] or 0 for kernel in reply["kernels"])
            reply["figures"]["counted_outside_ms"] = max(0.0, statistics.median(calls) - inside_ms)
            reply["notes"] = self._notes + reply["figures"].pop("notes", [])
            reply["graph"] = self._session.graph() if first else None
            self._earlier_laps += len(self._laps)
            self._laps, self._open_lap = [], False
        return reply

    def peaks(self, variant: Json, like: Json) -> Json:
        return peaks.measure_peaks(self._runtime, variant, like)


def _explain(error: Exception, command: str, variant: Json) -> str:
    """Where the model failed on inputs that were made up, those are the first thing to replace."""
    made_up = Feed.latest.remedy() if Feed.latest else None
    # Values are seldom to blame in a model's only input.
    is_likely = bool(made_up and Feed.latest and len(Feed.latest.shapes) > 1)
    if isinstance(error, runtimes.Refusal) and is_likely and command in _RUN_THE_MODEL:
        return f"{error} {made_up}."
    if isinstance(error, Failure):
        return str(error)
    sizes = [f"`{name}`" for name in ("batch", "shapes") if variant.get(name)]
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Pass a smaller `batch` or `shapes`." + f" {made_up}." * is_likely
    remedies = [made_up or "Check the values, types and shapes of `data`"]
    if sizes:
        built_in = f"If the model has its sizes built in, check {' and '.join(sizes)}, or export it again"
        remedies.insert(1 if is_likely else 0, built_in)
    return runtimes.explain(error, "run the model", ". ".join(remedies))


def bind_to_supervisor() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # When memory runs out, this process should go, and not the user's notebook.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def main(commands_fd: str, replies_fd: str) -> None:
    bind_to_supervisor()
    commands, variant = _Commands(), Json()
    with open(int(commands_fd), encoding="utf-8") as requests, open(int(replies_fd), "w", encoding="utf-8") as replies:
        for line in requests:
            name, arguments = json.loads(line)
            variant = arguments.get("variant") or variant
            try:
                reply = getattr(commands, name)(**arguments)
            except Exception as error:
                traceback.print_exc()
                reply = {"failure": _explain(error, name, variant)}
            print(json.dumps(reply), file=replies, flush=True)
    os._exit(0)
