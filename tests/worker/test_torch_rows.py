"""Which time PyTorch's rows hold, in a session and in a capture."""

import statistics
import time
from contextlib import contextmanager

import pytest

from nbprofile.worker import capture
from nbprofile.worker.measure import overhead, timing
from tests.support.torch_sessions import sessions


@contextmanager
def captured(scratch):
    recorder, found = capture.Recorder(str(scratch)), {}
    recorder.start()
    try:
        yield found
    finally:
        found.update(recorder.stop())


def _tiny():
    from torch import nn

    return nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 64), *(nn.Tanh() for _ in range(4)))


def _comes_close(ratio):
    """Other load changes a try's ratio either way, and the profiler's cost raises that of every try."""
    return any(0.7 < ratio() < 1.3 for _ in range(12))


@pytest.mark.timed
@pytest.mark.parametrize("workload", ["infer", "train"])
def test_a_small_modules_rows_add_up_to_its_latency(workload, tmp_path):
    from torch import nn

    with sessions(_tiny(), tmp_path, shapes=[1, 2], threads=1, workload=workload) as opened:
        timed, plain = opened(counted=False), nn.Module.__call__
        counted, marking, intervals = opened(), nn.Module.__call__, []

        def count_interval():
            nn.Module.__call__ = marking
            intervals.append(counted.read_counters(len(timing.time_calls(counted, 0.01, 10))))
            nn.Module.__call__ = plain

        def ratio():
            count_interval()
            latency_ms = statistics.median(timing.time_calls(timed, 0.01, 10))
            kernels = counted.kernels([len(intervals) - 1])
            kernels = overhead.remove(kernels, counted.figures()["event_cost_ms"], latency_ms)
            return sum(kernel["time_ms"] for kernel in kernels) / latency_ms

        count_interval(), count_interval()
        assert _comes_close(ratio)


@pytest.mark.timed
@pytest.mark.parametrize("gradients", [False, True])
def test_a_small_modules_captured_rows_add_up_to_its_latency(gradients, tmp_path):
    import torch

    net, ids = _tiny(), torch.ones(1, 2, dtype=torch.int64)

    def call_ms():
        started = time.perf_counter()
        net(ids)
        return (time.perf_counter() - started) * 1e3

    @torch.enable_grad() if gradients else torch.no_grad()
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
    import torch
    from torch import nn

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


@pytest.mark.parametrize("reentrant", [False, True])
def test_what_checkpointing_computes_again_goes_to_its_own_layer(reentrant, tmp_path):
    import torch

    from tests.support.modules import Checkpointed

    net = Checkpointed(reentrant)
    with captured(tmp_path) as found:
        for _ in range(5):
            net(torch.ones(2, 2)).sum().backward()
    (model,) = found["models"]
    backward = {kernel["name"]: kernel["time_ms"] for kernel in model["kernels"] if kernel["phase"] == "backward"}
    assert set(backward) == {"loss", "stem", "block.0", "block.1", "block.2"}
    assert backward.pop("block.1") > 19 > max(backward.values())


def test_nothing_of_a_capture_stays_on_a_module_or_on_what_was_made_from_it(tmp_path):
    import torch
    from torch import nn
    from torch.optim.optimizer import _global_optimizer_post_hooks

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


@pytest.mark.parametrize("profiler", ["profile", "emit_itt"])
def test_the_users_own_profiler_takes_over_between_two_calls(profiler, tmp_path):
    import torch
    from torch import nn

    net = nn.Linear(2, 2)
    with captured(tmp_path) as found, torch.no_grad():
        net(torch.ones(2)), net(torch.ones(2))
        with torch.profiler.profile() if profiler == "profile" else torch.autograd.profiler.emit_itt():
            net(torch.ones(2))
    assert [model["calls"] for model in found["models"]] == [3]
    assert any("left to it" in note["message"] for note in found["notes"])
