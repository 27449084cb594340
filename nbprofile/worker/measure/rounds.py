"""Runs a job's variants in rounds of fresh processes that take short turns, so that drift hits them all alike."""

from __future__ import annotations

import hashlib
import json
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..protocol import Emit, Failure
from ..shared.json_types import Json
from ..system import hardware, nvidia
from ..system.monitor import Monitor
from . import overhead, stopping
from .process import Budget, Child

_TURN_S = 0.04
_ROUND_S = 0.4
_LEAST_TURNS = 2
_MOST_LAPS = 10
_SLOW_LOAD_S = 1.2
# A run with less than this left of its timeout measures no peaks.
_PEAKS_S = 20.0
_QUIET_CORES = 0.25
# Energy counters tick up to ten times a second.
_ENERGY_S = 1.5


class _Variant:
    """One point of the job: what it has measured so far, and its two processes in the current round."""

    timed: Child
    counted: Child | None

    def __init__(self, index: int, spec: Json) -> None:
        self.index, self.spec = index, spec
        self.budget = Budget(spec.get("timeout"))
        usual = min(stopping.LEAST_ROUNDS, spec.get("iterations", stopping.LEAST_ROUNDS))
        self.fixed_rounds: int | None = spec.get("rounds") or (usual if {"seconds", "iterations"} & set(spec) else None)
        self.round_s: float = spec["seconds"] / self.fixed_rounds if spec.get("seconds") else _ROUND_S
        self.stride = max(2, round(self.round_s / _TURN_S / _MOST_LAPS))
        self.history: list[list[float]] = []
        self.children: list[Child] = []
        # Started early, to be the timed processes of later rounds.
        self.spares: list[Child] = []
        self.turns: list[Json] = []
        self.loaded: Json = {}
        self.helpers: list[int] = []
        self.failed, self.first_load_s = False, 0.0
        # Its GPU admits one process at a time, so the counted process loads only when the timed one has ended.
        self.exclusive = False

    def _calls_due(self) -> int:
        """This round's share of `iterations`."""
        return max(1, len(range(len(self.history), self.spec["iterations"], self.fixed_rounds or 1)))

    def calls_left(self) -> int | None:
        if "iterations" not in self.spec:
            return None
        return self._calls_due() - sum(len(turn["latency_ms"]) for turn in self.turns)

    def done(self) -> float:
        """How far it is through this round, which is over at 1."""
        calls_left = self.calls_left()
        parts = [] if calls_left is None else [1 - calls_left / self._calls_due()]
        if calls_left is None or "seconds" in self.spec:
            parts += [sum(turn["seconds"] for turn in self.turns) / self.round_s, len(self.turns) / _LEAST_TURNS]
        return min(parts)

    @property
    def turn_s(self) -> float:
        return min(_TURN_S, self.round_s / 4)

    def close(self, keep_counted: bool = False) -> None:
        while len(self.children) > keep_counted:
            self.children.pop().close()
        while self.spares and not keep_counted:
            self.spares.pop().close()


def _next_in_turn(company: Sequence[_Variant]) -> list[_Variant]:
    """Who has a turn next. One whose turns are long waits for the others, so that all cover the same time."""
    going = [(variant, done) for variant in company if not variant.failed and (done := variant.done()) < 1]
    reach = min((done + done / max(1, len(variant.turns)) for variant, done in going), default=0)
    return [variant for variant, done in going if done <= reach]


def _admitted(waiting: Sequence[_Variant], company: Sequence[_Variant]) -> list[_Variant]:
    """Those of the waiting variants that can be loaded beside the others. An exclusive GPU may be taken."""
    taken = any(variant.exclusive and not variant.failed for variant in company)
    return [variant for variant in waiting if not taken or variant.spec["device"].startswith("CPU")]


class Job:
    def __init__(self, folder: Path, request: Json, emit: Emit, monitor: Monitor) -> None:
        self._folder, self._id, self._emit, self._monitor = folder, request["id"], emit, monitor
        self._variants = [_Variant(index, spec) for index, spec in enumerate(request["variants"]) if "runtime" in spec]
        self._peaks: Json = dict(request["known_peaks"])
        # Never seeded: the same order in every job would give every job the same bias.
        self._shuffle = random.SystemRandom().shuffle
        self._round, self._started = 0, time.monotonic()

    def run(self) -> None:
        try:
            self._run_rounds()
        finally:
            for variant in self._variants:
                variant.close()

    def _run_rounds(self) -> None:
        active = list(self._variants)
        while active:
            waiting = list(active)
            self._shuffle(waiting)
            while waiting:
                self._run_group(waiting, len(active))
            self._round += 1
            active = [variant for variant in active if not variant.failed]
            more = self._wants_more(active, time.monotonic() - self._started)
            for variant in list(active):
                if not (self._round < variant.fixed_rounds if variant.fixed_rounds else more):
                    active.remove(variant)
                    self._emit("finished", variant=variant.index, time=time.time())

    def _wants_more(self, active: Sequence[_Variant], elapsed_s: float) -> bool:
        free = [variant for variant in active if not variant.fixed_rounds]
        if self._round < stopping.LEAST_ROUNDS:
            return True
        growth = (self._round + 1) / self._round
        if self._round >= stopping.MOST_ROUNDS or elapsed_s * growth > stopping.CAP_S * len(free):
            return False
        if any(v.budget.limit_s and v.budget.spent_s * growth > 0.8 * v.budget.limit_s for v in free):
            return False
        if len(free) == 1:
            return not stopping.is_tight(free[0].history)
        return not all(stopping.is_decided(free[0].history, variant.history) for variant in free[1:])

    @contextmanager
    def _guard(self, variant: _Variant) -> Iterator[None]:
        """A failure ends this variant, and the others go on."""
        try:
            yield
        except Failure as failure:
            variant.failed = True
            variant.close()
            self._emit("failed", variant=variant.index, message=str(failure))

    def _progress(self, step: str, within_round: float) -> None:
        planned = max(self._round + 1, *(v.fixed_rounds or stopping.LEAST_ROUNDS for v in self._variants))
        self._emit("progress", text=f"round {self._round + 1}: {step}", fraction=(self._round + within_round) / planned)

    def _run_group(self, waiting: list[_Variant], total: int) -> None:
        """Measure as many of the waiting variants together as memory allows, and take them off the list."""
        company: list[_Variant] = []
        before = total - len(waiting)
        while (admitted := _admitted(waiting, company)) and (not company or self._has_room(company)):
            self._progress("compiling and warming up", (before + len(company) / 2) / total)
            company.append(admitted[-1])
            waiting.remove(admitted[-1])
            with self._guard(company[-1]):
                self._load(company[-1])
        meter = hardware.LoadMeter(
            pid for v in company if not v.failed for pid in (*v.helpers, *(c.pid for c in v.children))
        )
        self._take_turns(company, lambda done: self._progress("measuring", (before + len(company) * done) / total))
        shared = {"company": f"{self._id}/{self._round}/{before}", "other_load_cores": meter.cores()}
        for variant in company:
            if not variant.failed:
                with self._guard(variant):
                    self._report(variant, shared)
        for variant in company:
            variant.close(keep_counted=self._keeps_counted_process(variant))

    def _keeps_counted_process(self, variant: _Variant) -> bool:
        """Whether a lone model is so slow to load that later rounds should replace only its timed process."""
        slow = variant.first_load_s > _SLOW_LOAD_S
        again = (
            variant.spec["with_layers"] and variant.loaded.get("counts_again", False) and not variant.loaded["helpers"]
        )
        return slow and len(self._variants) == 1 and not variant.fixed_rounds and again and not variant.exclusive

    @staticmethod
    def _has_room(company: Sequence[_Variant]) -> bool:
        # The next variant's two processes may be twice as large as any so far.
        largest_mb = max(
            variant.loaded.get("peak_memory_mb", 0) * (1 + len(variant.helpers) // 2) for variant in company
        )
        return bool(hardware.available_bytes() > 4 * largest_mb * 2**20 and company[-1].loaded.get("has_room", True))

    def _start(self, variant: _Variant, count: int) -> list[Child]:
        children = [Child(self._folder, variant.spec, variant.budget) for _ in range(count)]
        for child in children:
            child.send("start", runtime=variant.spec["runtime"], variant=variant.spec)
        return children

    def _spec(self, variant: _Variant) -> Json:
        return {**variant.spec, "folder": str(self._folder), "first": self._round == 0}

    def _load(self, variant: _Variant) -> None:
        spec = self._spec(variant)
        fresh = [variant.spares.pop()] if variant.spares else []
        started = self._start(variant, 1 + spec["with_layers"] - len(variant.children) - len(fresh))
        fresh += started
        variant.children += fresh
        for child in started:
            child.receive()
        variant.counted, variant.timed = variant.children[0] if spec["with_layers"] else None, variant.children[-1]
        variant.turns = []
        steady_ms = variant.loaded.get("steady_ms")
        variant.loaded = timed = variant.timed.ask("load", variant=spec, like=None, steady_ms=steady_ms)
        variant.first_load_s = variant.first_load_s or variant.budget.spent_s
        variant.helpers = timed["helpers"]
        variant.exclusive = any(nvidia.is_exclusive(name, spec.get("env")) for name in timed["settings"]["devices"])
        if variant.counted is None:
            self._report_model(variant, timed)
        elif variant.counted in fresh and not variant.exclusive:
            self._load_counted(variant, variant.counted)

    def _load_counted(self, variant: _Variant, child: Child) -> None:
        timed = variant.loaded
        # The counted process's loading is not measured, so the next rounds' processes can start meanwhile.
        if self._round == 0 and self._keeps_counted_process(variant) and self._has_room([variant]):
            variant.spares = self._start(variant, stopping.LEAST_ROUNDS - 1)
        counted = child.ask("load", variant=self._spec(variant), like=timed["settings"], steady_ms=timed["steady_ms"])
        variant.helpers = timed["helpers"] + counted["helpers"]
        timed["has_room"] = counted["has_room"]
        for spare in variant.spares:
            spare.receive()
        self._report_model(variant, counted)

    def _report_model(self, variant: _Variant, described: Json) -> None:
        """`described` is the answer to "load" that has the inputs' shapes and the outputs' fingerprints."""
        if self._round == 0:
            about = {key: variant.loaded[key] for key in ("settings", "environment")}
            about.update({key: described[key] for key in ("input_shapes", "fingerprints")})
            self._emit("model", variant=variant.index, **about)

    def _turn(self, variant: _Variant, child: Child, number: int, most_calls: int | None) -> Json:
        return child.ask("turn", seconds=variant.turn_s, offset=number + 101 * self._round, most_calls=most_calls)

    def _take_turns(self, company: Sequence[_Variant], progress: Callable[[float], None]) -> None:
        number, next_report, after_ms = 0, 0.0, hardware.yardstick_ms()
        while True:
            in_turn = _next_in_turn(company)
            if not in_turn:
                return
            if time.monotonic() > next_report:
                progress(0.5 + min(variant.done() for variant in in_turn) / 2)
                next_report = time.monotonic() + 2
            # Latency needs more samples than layers do, so the counted processes skip some turns.
            order = [(v, v.timed) for v in in_turn]
            order += [(v, v.counted) for v in in_turn if v.counted and not v.exclusive and len(v.turns) % v.stride == 0]
            self._shuffle(order)
            for variant, child in order:
                if not variant.failed:
                    with self._guard(variant):
                        most = None if "seconds" in variant.spec else variant.calls_left()
                        turn = self._turn(variant, child, number, most)
                        before_ms, after_ms = after_ms, hardware.yardstick_ms()
                        if child is variant.timed:
                            variant.turns.append({**turn, "number": number, "yardstick_ms": max(before_ms, after_ms)})
            number += 1

    def _energy(self, variant: _Variant) -> Json:
        """Turns are too short for an energy counter, so the first round ends with a long one."""
        joules = self._monitor.energy_meter(variant.loaded["settings"]["devices"])
        if not joules or self._round or not variant.counted or (variant.budget.left_s() or math.inf) < _PEAKS_S:
            return {}
        if "CUDA_VISIBLE_DEVICES" in variant.spec.get("env", {}):
            # The variant's numbers are not the monitor's.
            return {}
        started, before = time.monotonic(), joules()
        calls_per_s = variant.timed.ask("keep_busy", seconds=_ENERGY_S)["calls_per_s"]
        watts = (joules() - before) / (time.monotonic() - started)
        return {"energy_j": watts / calls_per_s} if watts > 0 else {}

    def _evaluate(self, variant: _Variant) -> None:
        spec = variant.spec
        if self._round == 0 and spec.get("data") and spec["with_answers"] and "mode" not in spec:
            self._progress("going through the data", 1)
            started = time.monotonic()
            if answers := variant.timed.ask("evaluate", variant=spec):
                self._emit("answers", variant=variant.index, notes=answers.pop("notes"), answers=answers)
            # It is no measuring time.
            self._started += time.monotonic() - started

    def _counted(self, variant: _Variant) -> Json:
        """What the counted process found in this round, without its profiler's cost."""
        if variant.counted is None:
            return {"notes": [], "kernels": [], "graph": None, "figures": {}}
        if variant.exclusive:
            variant.close(keep_counted=True)
            self._load_counted(variant, variant.counted)
            for turn in variant.turns[:: variant.stride]:
                self._turn(variant, variant.counted, turn["number"], None)
        counted = variant.counted.ask("finish", first=self._round == 0)
        if "event_cost_ms" in counted["figures"]:
            # Calls that are in flight together wait for each other, so their latency says nothing about one's kernels.
            serial = variant.loaded["settings"]["requests"] == 1
            latency_ms = statistics.median(ms for turn in variant.turns for ms in turn["latency_ms"])
            counted["kernels"] = overhead.remove(
                counted["kernels"], counted["figures"].pop("event_cost_ms"), latency_ms if serial else None
            )
        return counted

    def _report(self, variant: _Variant, shared: Json) -> None:
        energy, timed = self._energy(variant), variant.timed.ask("finish", first=self._round == 0)
        self._evaluate(variant)
        counted = self._counted(variant)
        peak_precision = counted["figures"].pop("peak_precision", None)
        variant.history.append([statistics.median(turn["latency_ms"]) for turn in variant.turns])
        measured = {
            **shared,
            **energy,
            **counted["figures"],
            **{key: variant.loaded[key] for key in ("compile_ms", "first_inference_ms", "warmup_iterations")},
            "peak_memory_mb": timed["peak_memory_mb"],
            "turns": [{**turn, "latency_ms": [round(ms, 6) for ms in turn["latency_ms"]]} for turn in variant.turns],
        }
        notes = variant.loaded["notes"] + timed["notes"] + counted["notes"]
        layers = {key: counted[key] for key in ("kernels", "graph")}
        self._emit("round", variant=variant.index, measured=measured, notes=notes, **layers)
        if self._round == 0 and variant.counted:
            spec = {**variant.spec, "precision": peak_precision} if peak_precision else variant.spec
            self._report_peaks(variant, spec, variant.counted, quiet=(shared["other_load_cores"] or 0) < _QUIET_CORES)

    def _report_peaks(self, variant: _Variant, spec: Json, child: Child, quiet: bool) -> None:
        """A device's peaks are a by-product. A run does without them rather than fail or pass its timeout."""
        like, environment = variant.loaded["settings"], variant.loaded["environment"]
        machine = hardware.describe()
        identity = [machine["hostname"], machine["cpu"], environment["device_name"], environment["runtime_version"]]
        settings = [
            spec["runtime"],
            spec.get("precision"),
            # The key travels to other machines, where a hash of a secret could be guessed at.
            spec.get("public_env"),
            like["devices"],
            like["threads"],
            like["streams"],
        ]
        key = hashlib.sha256(json.dumps([identity, settings]).encode()).hexdigest()[:16]
        measured = key not in self._peaks
        if measured and (variant.budget.left_s() or math.inf) < _PEAKS_S:
            return
        if measured:
            self._peaks[key] = None
            probed = {**spec, "device": like["devices"][0], "folder": str(self._folder)}
            try:
                self._peaks[key] = child.ask("peaks", variant=probed, like=like)
            except Failure:
                variant.close()
        if self._peaks[key]:
            self._emit("peaks", variant=variant.index, key=key, peaks=self._peaks[key], keep=measured and quiet)
