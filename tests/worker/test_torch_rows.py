"""Which time PyTorch's rows hold, in a session and in a capture."""

import statistics
import time
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.optim.optimizer import _global_optimizer_post_hooks
from torch.utils.checkpoint import checkpoint

from nbprofile.worker import capture
from nbprofile.worker.measure import overhead, timing
from nbprofile.worker.runtimes.torch.naming import Scope
from nbprofile.worker.runtimes.torch.rows import Rows
from nbprofile.worker.runtimes.torch.spans import MODULE, Event
from tests.support.torch_sessions import sessions


@contextmanager
def captured(scratch):
    recorder, found = capture.Recorder(str(scratch)), {}
    recorder.start()
    try:
        yield found
    finally:
        found.update(recorder.stop())


def test_a_row_holds_its_dispatch_and_counts_its_events_but_no_stall_and_no_long_python():
    events = []
    for call, relu_ns in enumerate([900_000, 3000, 3000, 3000]):
        start = call * 10**7
        events += [
            Event(f"{MODULE}0", start, start + 5 * 10**6, 1),
            Event("aten::relu", start + 1000, start + 1000 + relu_ns, 1),
            Event("aten::clamp_min", start + 1500, start + 3500, 1),
            Event("aten::neg", start + 4 * 10**6, start + 4 * 10**6 + 2000, 1),
        ]
    rows = Rows([Scope("", "", "Net", False)])
    rows.add(events)
    found = [(kernel["name"], kernel["time_ms"] * 1e6, kernel["events"]) for kernel in rows.kernels("", "CPU", False)]
    assert found == [pytest.approx(("relu", 4000, 2)), pytest.approx(("neg", 22_000, 1))]


def _tiny():
    return nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 64), *(nn.Tanh() for _ in range(4)))


def _comes_close(ratio):
    """Other load changes a try's ratio either way, and the profiler's cost raises that of every try."""
    return any(0.7 < ratio() < 1.3 for _ in range(12))


@pytest.mark.parametrize("mode", [{}, {"mode": "train"}])
def test_a_small_modules_rows_add_up_to_its_latency(mode, tmp_path):
    with sessions(_tiny(), tmp_path, shapes=[1, 2], threads=1, **mode) as opened:
        timed, plain = opened(like=None), nn.Module.__call__
        counted, marking, laps = opened(like={}), nn.Module.__call__, []

        def lap():
            nn.Module.__call__ = marking
            laps.append(counted.read_counters(len(timing.time_calls(counted, 0.01, 10))))
            nn.Module.__call__ = plain

        def ratio():
            lap()
            latency_ms = statistics.median(timing.time_calls(timed, 0.01, 10))
            kernels = counted.kernels([len(laps) - 1])
            kernels = overhead.remove(kernels, counted.figures()["event_cost_ms"], latency_ms)
            return sum(kernel["time_ms"] for kernel in kernels) / latency_ms

        lap(), lap()
        assert _comes_close(ratio)


@pytest.mark.parametrize("gradients", [torch.no_grad, torch.enable_grad])
def test_a_small_modules_captured_rows_add_up_to_its_latency(gradients, tmp_path):
    net, ids = _tiny(), torch.ones(1, 2, dtype=torch.int64)

    def call_ms():
        started = time.perf_counter()
        net(ids)
        return (time.perf_counter() - started) * 1e3

    @gradients()
    def ratio():
        latency_ms = statistics.median(call_ms() for _ in range(30))
        with captured(tmp_path) as found:
            for _ in range(30):
                net(ids)
        (model,) = found["models"]
        assert (model["calls"], {kernel["frequency"] for kernel in model["kernels"]}) == (30, {1})
        return sum(kernel["time_ms"] for kernel in model["kernels"]) / latency_ms

    assert _comes_close(ratio)


def test_calls_that_were_left_unprofiled_within_a_step_do_not_disturb_its_rows(tmp_path):
    cell, state = nn.Linear(2, 2), torch.ones(2)
    with captured(tmp_path) as found:
        cell(state)
        for _ in range(15):
            state = cell(state)
        state.sum().backward()
        torch.optim.SGD(cell.parameters(), 0.0).step()
    (model,) = found["models"]
    calls = {(each["name"], each["phase"]): round(model["calls"] * each["frequency"]) for each in model["kernels"]}
    assert "(unknown layer)" not in {name for name, _ in calls}
    assert (calls["linear", "forward"], calls["linear", "backward"], calls["optimizer", "optimizer"]) == (16, 16, 1)


class _Slow(nn.Module):
    """Its forward pass takes 20 ms, and its backward pass next to none."""

    class Function(torch.autograd.Function):
        forward = staticmethod(lambda context, x: time.sleep(0.02) or x.clone())
        backward = staticmethod(lambda context, gradient: gradient)

    def forward(self, x):
        return self.Function.apply(x)


# It is a row as a whole, as PyTorch's own layers are.
_Slow.__module__ = "torch.nn.modules.slow"


class _Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.stem, self.reentrant = nn.Linear(2, 2), reentrant
        self.block = nn.Sequential(nn.Linear(2, 2), _Slow(), nn.Linear(2, 2))

    def forward(self, x):
        return checkpoint(self.block, self.stem(x), use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [False, True])
def test_what_checkpointing_computes_again_goes_to_its_own_layer(reentrant, tmp_path):
    net = _Checkpointed(reentrant)
    with captured(tmp_path) as found:
        for _ in range(5):
            net(torch.ones(2, 2)).sum().backward()
    (model,) = found["models"]
    backward = {kernel["name"]: kernel["time_ms"] for kernel in model["kernels"] if kernel["phase"] == "backward"}
    assert set(backward) == {"loss", "stem", "block.0", "block.1", "block.2"}
    assert backward.pop("block.1") > 19 > max(backward.values())


def test_nothing_of_a_capture_stays_on_a_module_or_on_what_was_made_from_it(tmp_path):
    net, call, backward = nn.Linear(2, 2), nn.Module.__call__, torch.autograd.backward
    with captured(tmp_path):
        # As torch.compile does, for the parts that it leaves to Python.
        kept = net.__call__
    kept(torch.ones(2))
    assert not torch.autograd._profiler_enabled()

    with captured(tmp_path), torch.no_grad():
        net(torch.ones(2))
    assert (nn.Module.__call__, torch.autograd.backward) == (call, backward)
    assert not _global_optimizer_post_hooks
    with torch.profiler.profile() as theirs:
        net(torch.ones(2))
    assert "aten::linear" in {event.name for event in theirs.events()}


@pytest.mark.parametrize("profiler", [torch.profiler.profile, torch.autograd.profiler.emit_itt])
def test_the_users_own_profiler_takes_over_between_two_calls(profiler, tmp_path):
    net = nn.Linear(2, 2)
    with captured(tmp_path) as found, torch.no_grad():
        net(torch.ones(2)), net(torch.ones(2))
        with profiler():
            net(torch.ones(2))
    assert [model["calls"] for model in found["models"]] == [3]
    assert any("left to it" in note["message"] for note in found["notes"])
