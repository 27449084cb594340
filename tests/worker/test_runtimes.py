"""Traps of the runtimes, each on a model whose truth is known."""

import subprocess
from pathlib import Path

import numpy as np
import openvino
import pytest

from nbprofile.worker.runtimes.openvino.counters import Counters
from nbprofile.worker.system import hardware
from tests.support import models
from tests.support.running import events_of, need, quick, refusal


@pytest.fixture(scope="module")
def napping(tmp_path_factory):
    """A model whose one custom layer takes 600 ms at first and 3 ms from then on, and its extension."""
    need("g++")
    folder, package = tmp_path_factory.mktemp("extension"), Path(openvino.__file__).parent
    source, library = Path(__file__).parent.parent / "support/custom_op.cpp", folder / "libnap.so"
    linked = next((package / "libs").glob("libopenvino.so*"))
    subprocess.run(
        ["g++", "-std=c++17", "-shared", "-fPIC", f"-I{package}/include", source, linked, "-o", library], check=True
    )
    return models.save(models.single("Nap", [1, 8]), folder / "nap.onnx"), library


def test_a_slow_first_call_is_in_neither_the_latency_nor_the_layers(napping):
    model, library = napping
    run = quick(model, extensions=library, seconds=0.1)
    assert run.summary["first_inference_ms"] >= 600
    assert run.samples["latency_ms"].max() < 600
    # The runtime's own running mean would be 600 ms over some 40 calls, and more.
    assert 3 <= run.layers.set_index("layer").loc["only", "time_ms"] < 10


def test_a_custom_operation_without_its_extension_says_what_to_pass(napping):
    message = refusal(napping[0])
    assert "Nap" in message
    assert "`extensions`" in message


def test_a_device_without_an_execution_graph_still_gives_layers(cnn):
    # The CPU's counters stand in for the NPU's.
    class NoGraph:
        def get_runtime_model(self):
            raise RuntimeError("not implemented")

    request = openvino.Core().compile_model(cnn, "CPU", {"PERF_COUNT": "YES"}).create_infer_request()
    counters = Counters(NoGraph(), request, "NPU", {})
    for _ in range(2):
        request.infer([np.ones((1, 3, 32, 32), np.float32)])
        counters.read_counters(1)
    times = {kernel["name"]: kernel["time_ms"] for kernel in counters.kernels([1])}
    (row,) = [row for row in request.profiling_info if row.node_name == "heavy"]
    assert times["heavy"] == pytest.approx(row.real_time.total_seconds() * 1000)


def test_variants_that_do_not_fit_together_are_measured_apart(cnn, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "available_bytes", lambda: 1)
    events = events_of(cnn, tmp_path, batch=[1, 2], timeout=19)
    assert len({event["measured"]["company"] for event in events if event["event"] == "round"}) == 2


def test_the_first_round_carries_the_timeline_of_one_call(cnn, tmp_path):
    events = events_of(cnn, tmp_path, runtime="onnxruntime", rounds=2, timeout=19)
    first, second = (event for event in events if event["event"] == "round")
    assert [span["kernel"] for span in first["timeline"]] == [kernel["name"] for kernel in first["kernels"]]
    assert not second["timeline"]
