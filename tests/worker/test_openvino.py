"""Traps of OpenVINO, in sessions of this process."""

from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from nbprofile.worker.measure import timing
from nbprofile.worker.protocol import Failure
from nbprofile.worker.runtimes.openvino import BACKEND, settings
from nbprofile.worker.runtimes.openvino import counters as counters_module
from nbprofile.worker.runtimes.openvino.counters import Counters
from nbprofile.worker.runtimes.session import Counting
from nbprofile.worker.system import hardware

pytestmark = pytest.mark.quick

ONE_THREAD = {"requests": 1, "streams": 1, "threads": 1}


@pytest.fixture
def session_of(tmp_path):
    def session(outputs, parameters, timed=None, **options):
        ov.save_model(ov.Model(outputs, parameters), tmp_path / "m.xml", compress_to_fp16=False)
        variant = {"model": str(tmp_path / "m.xml"), "label": "m", "format": "ir", "device": "CPU", "seed": 0}
        return BACKEND.open_session({**variant, "precision": "fp32", **options}, timed and Counting(timed))

    return session


def _kernels(session):
    for calls in (1, 50):
        timing.time_calls(session, 0, calls)
        session.read_counters(calls)
    return session.kernels([1])


def test_a_kernels_precision_is_that_of_its_arithmetic(session_of):
    x, mask = ops.parameter([1, 4, 32, 32], np.float32, "x"), ops.parameter([1, 1, 32, 32], bool, "mask")
    ids, pixels = ops.parameter([1, 32], np.int64, "ids"), ops.parameter([1, 4, 32, 32], np.uint8, "pixels")

    def compressed():
        whole = np.random.default_rng(0).integers(200, size=(32, 32), dtype=np.uint8)
        return ops.multiply(ops.convert(whole, "f32"), np.linspace(1, 2, 32, dtype="f4")[:, None])

    def quantized(values, low):
        return ops.fake_quantize(values, *np.float32([low, 1.27, low, 1.27]), 256 if low == 0 else 255)

    weights = quantized(np.random.default_rng(0).random((8, 4, 3, 3), "f4"), -1.27)
    layers = {
        "attention": ops.scaled_dot_product_attention(x, x, x, mask),
        "select": ops.select(mask, x, np.float32(0)),
        "lookup": ops.gather(compressed(), ids, 0),
        "one_hot": ops.one_hot(ids, 64, np.float32(1), np.float32(0), -1),
        "product": ops.matmul(x, compressed(), False, True),
        "scale": ops.multiply(ops.convert(pixels, "f32"), x),
        "not": ops.logical_not(mask),
        "conv": ops.convolution(quantized(x, 0), weights, [1, 1], [1, 1], [1, 1], [1, 1]),
    }
    for name, layer in layers.items():
        layer.set_friendly_name(name)
    kernels = _kernels(session_of(list(layers.values()), [x, mask, ids, pixels], ONE_THREAD))
    found = {kernel["name"]: kernel["precision"] for kernel in kernels if kernel["name"] in layers}
    found["conv"] = next(kernel["precision"] for kernel in kernels if kernel["op"] == "Convolution")
    assert found == {**dict.fromkeys(layers, "fp32"), "not": "bool", "conv": "int8"}


def test_kernels_below_a_tick_of_the_counters_have_rows_and_times(session_of):
    last = first = ops.parameter([4], np.float32)
    for number in range(100):
        last = (ops.sin, ops.cos)[number % 2](last, name=f"tiny{number}")
    kernels = _kernels(session_of([last], [first], ONE_THREAD))
    assert [kernel["name"] for kernel in kernels] == [f"tiny{number}" for number in range(100)]
    assert all(kernel["time_ms"] > 0 for kernel in kernels)


@pytest.mark.parametrize(("size", "threads"), [(1, 1), (4, 2)])
def test_a_kernel_below_a_tick_costs_the_waking_of_the_threads_that_it_uses(session_of, monkeypatch, size, threads):
    monkeypatch.setattr(counters_module, "least_kernel_ms", lambda threads: 1000 + threads)
    # Every kernel is below this tick, however busy the machine is.
    monkeypatch.setattr(counters_module, "_TICK_MS", 1e6)
    x = ops.parameter([size], np.float32)
    session = session_of([ops.sin(x)], [x], ONE_THREAD, threads=2)
    threads = min(threads, session.describe()["settings"]["threads"])
    assert [kernel["time_ms"] for kernel in _kernels(session)] == [1000 + threads]


def _product():
    x = ops.parameter([1, 16], np.float32, "x")
    return [ops.matmul(x, np.ones((16, 16), "f4"), False, False, name="product")], [x]


def test_no_request_waits_for_an_automatic_batch_to_fill(session_of):
    config = {"AUTO_BATCH_TIMEOUT": "200"}
    session = session_of(*_product(), device="BATCH:CPU(4)", hint="throughput", streams=1, config=config)
    # A request that is left alone always waits out the timeout. On a busy machine, a full batch may now and then.
    assert min(timing.time_calls(session, 0, 10)) < 100
    (given,), (result,) = session.feed.values(0).values(), session.outputs().values()
    assert result == pytest.approx(np.full((1, 16), given.sum()))
    starts = session.overlap(lambda starts: len(starts[0]) > 10)
    assert {len(times) for times in starts} == {11}
    assert np.diff(starts)[:, 1:].min(axis=1).max() < 0.1
    timed = session.describe()["settings"]
    assert (timed["streams"], timed["requests"]) == (1, 4)
    counted = session_of(*_product(), timed, device="BATCH:CPU(4)", hint="throughput")
    assert [kernel["op"] for kernel in _kernels(counted)] == ["FullyConnected"]


@pytest.mark.parametrize("hint", ["latency", "throughput"])
def test_default_threads_and_streams_stay_within_a_cpu_quota(session_of, monkeypatch, hint):
    monkeypatch.setattr(hardware, "cpu_quota", lambda: 1.5)
    found = session_of(*_product(), hint=hint).describe()["settings"]
    assert (found["threads"], found["streams"], found["requests"]) == (1, 1, 1)
    config, _ = settings.configure(ov.Core(), {"device": "CPU", "hint": hint, "threads": 2}, None)
    assert config["INFERENCE_NUM_THREADS"] == "2"


def test_a_sound_file_that_openvino_cannot_convert_is_not_called_damaged(tmp_path):
    from onnx import helper

    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(7, helper.make_tensor_type_proto(1, [])))
    node = helper.make_node("ZipMap", ["p"], ["classes"], domain="ai.onnx.ml", classlabels_int64s=[0, 1])
    ends = [helper.make_tensor_value_info("p", 1, [1, 2])], [helper.make_value_info("classes", maps)]
    (tmp_path / "m.onnx").write_bytes(helper.make_model(helper.make_graph([node], "g", *ends)).SerializeToString())
    variant = {"model": str(tmp_path / "m.onnx"), "label": "m", "format": "onnx", "device": "CPU", "graph": "outline"}
    with pytest.raises(Failure, match="could not read m") as caught:
        BACKEND.open_session(variant, None)
    assert "damaged" not in str(caught.value)


def _row(name, op, microseconds):
    time = timedelta(microseconds=microseconds)
    status = SimpleNamespace(name="EXECUTED")
    return SimpleNamespace(node_name=name, node_type=op, exec_type="DPU", status=status, real_time=time, cpu_time=time)


def _npu_request(rows, latency_ms, batch=1, states=()):
    """No NPU can be had, so this stands in for its request."""
    tensors = [ov.Tensor(ov.Type.f32, [batch, 8])]
    ends = {"input_tensors": tensors, "output_tensors": tensors}
    return SimpleNamespace(profiling_info=rows, latency=latency_ms, query_state=lambda: states, **ends)


def _no_graph():
    raise RuntimeError("not implemented")


@pytest.mark.parametrize("graph_is_lost", [False, True])
def test_hetero_keeps_the_layers_of_an_npu_and_those_before_it(graph_is_lost):
    # The merged graph holds only what follows the NPU's part, which has no graph of its own.
    tail = ov.Core().compile_model(ov.Model(*_product()), "CPU", {"PERF_COUNT": "YES"})
    rows = [
        _row("subgraph0: head", "Eltwise", 30),
        _row("subgraph1: conv?t_Convolution", "Convolution", 500),
        _row("subgraph2: product", "FullyConnected", 20),
    ]
    compiled = SimpleNamespace(get_runtime_model=_no_graph) if graph_is_lost else tail
    request = _npu_request(rows, 0.6)
    counters = Counters(compiled, request, "CPU", {"head": "CPU", "conv": "NPU", "product": "CPU"})
    counters.read_counters(1)
    # The CPU's readings are running means, and the NPU's are of the last call.
    request.profiling_info = [
        _row(row.node_name, row.node_type, us) for row, us in zip(rows, (20, 400, 15), strict=True)
    ]
    counters.read_counters(1)
    kernels = counters.kernels([1])
    assert [kernel["device"] for kernel in kernels] == ["CPU", "NPU", "CPU"]
    assert [kernel["time_ms"] for kernel in kernels] == pytest.approx([0.010, 0.4, 0.010], abs=0.001)


@pytest.mark.parametrize(
    ("latency_ms", "states", "expected_ms"),
    [(8.3, [], 8.0), (1.2, [], 1.0), (8.3, ["cache"], 1.0)],
    ids=["a run per sample", "compiled for the batch", "a state"],
)
def test_an_npus_counters_cover_the_whole_batch(latency_ms, states, expected_ms):
    request = _npu_request([_row("conv", "Convolution", 1000)], latency_ms, batch=8, states=states)
    counters = Counters(SimpleNamespace(get_runtime_model=_no_graph), request, "NPU", {})
    counters.read_counters(1)
    assert [kernel["time_ms"] for kernel in counters.kernels([])] == [expected_ms]
