"""ONNX Runtime's profile, its cost, and values that are no tensors of numbers."""

import json
import shutil
import statistics
import time
import weakref

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

import nbprofile
from nbprofile import importers
from nbprofile.models.sources.network import Network
from nbprofile.storage import fileformat
from nbprofile.worker import capture
from nbprofile.worker.measure import overhead
from nbprofile.worker.runtimes.onnxruntime import BACKEND, events, probe
from nbprofile.worker.runtimes.onnxruntime.capture import is_repeatable
from nbprofile.worker.runtimes.onnxruntime.values import as_array, as_input
from nbprofile.worker.runtimes.session import Counting
from nbprofile.worker.shared.onnxruntime_profile import Reader, Totals
from tests.support import models
from tests.support.running import quick

FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
node, tensor = helper.make_node, helper.make_tensor_value_info


def _event(name, ts, dur, op=None, provider="CPU"):
    if op is None:
        return {"cat": "Session", "name": name, "ts": ts, "dur": dur, "tid": 1, "args": {}}
    details = {"op_name": op, "provider": f"{provider}ExecutionProvider", "input_type_shape": [{"float": [1]}]}
    return {"cat": "Node", "name": f"{name}_kernel_time", "ts": ts, "dur": dur, "tid": 1, "args": details}


def _graph(ts, dur):
    return _event("SequentialExecutor::Execute", ts, dur)


def _kernels(recorded):
    kernels, _ = events.read_kernels(Totals(Reader().calls(recorded)), {}, False)
    return {kernel["name"]: kernel for kernel in kernels}


def _tiny_layers(path):
    net = Network()
    x = net.input("x", [4])
    for number in range(200):
        x = net.layer(("Sin", "Cos")[number % 2], f"tiny{number}", x)
    return models.save(net.finish("y", [4]), path)


@pytest.mark.parametrize("op", ["Loop", "SequenceMap", "AnOpOfNextYear"])
def test_a_body_is_found_by_nesting_and_counted_once(op, tmp_path):
    recorded = [
        _event("before", 100, 0, "Relu"),
        *(event for ts in (110, 410) for event in (_event("step", ts + 10, 200, "MatMul"), _graph(ts, 250))),
        _event("outer", 100, 600, op),
        _graph(90, 700),
        _event("model_run", 80, 800),
    ]
    expected = {"before": 0, "step": 0.4, "outer": 0.1}
    kernels = _kernels(recorded)
    assert {name: kernel["time_ms"] for name, kernel in kernels.items()} == pytest.approx(expected)
    assert [(kernel.get("inside"), kernel.get("repeats")) for kernel in kernels.values()] == [
        (None, None),
        ("outer", 2),
        (None, None),
    ]
    (tmp_path / "profile.json").write_text(json.dumps(recorded))
    imported = nbprofile.load(tmp_path / "profile.json").layers
    assert dict(zip(imported["layer"], imported["time_ms"], strict=True)) == pytest.approx(expected)


def test_a_measured_run_and_an_import_of_its_own_profile_have_the_same_rows(cnn, tmp_path, monkeypatch):
    ports = [{"name": "x", "dims": [1, 3, 32, 32], "dtype": "float32"}]
    outline = {"ports": ports, "free_dims": {}, "node_count": 9, "nodes": [], "tensors": {}}
    (tmp_path / "graph.json").write_text(json.dumps(outline))
    paths = {"model": str(cnn), "graph": str(tmp_path / "graph.json"), "folder": str(tmp_path)}
    read_calls, raw = events.read_calls, tmp_path / "raw.json"
    monkeypatch.setattr(probe, "costs", lambda *_: probe.Costs(0.0, 0.0))
    monkeypatch.setattr(events, "read_calls", lambda path: shutil.copy(path, raw) and read_calls(path))
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "0")
    session = BACKEND.open_session({**paths, "label": "cnn", "device": "CPU", "seed": 0, "first": True}, Counting({}))
    # A warm-up, and too few calls for one to be left out as a stall, which an import never does.
    for calls in (1, 2):
        for _ in range(calls):
            session.call()
        session.read_counters(calls)
    measured, (imported,) = session.kernels([1]), importers.read(raw)

    keys = ("name", "op", "kernel", "device", "precision", "inserted")
    assert len(measured) > 3
    for own, other in zip(measured, imported["kernels"], strict=True):
        assert [own[key] for key in keys] == [other[key] for key in keys]
        assert own["time_ms"] == pytest.approx(other["time_ms"], abs=1e-9)
    assert session.timeline() == imported["timeline"]
    assert [span["kernel"] for span in imported["timeline"]] == [kernel["name"] for kernel in measured]


def test_the_timeline_is_the_fastest_call_with_its_bodies_and_gpu_kernels(tmp_path):
    def call(start, duration):
        details = {"parent_name": "step_kernel_time", "stream": "7"}
        return [
            _event("step", start + 30, 20, "MatMul", "CUDA"),
            _graph(start + 25, 30),
            _event("outer", start + 10, 60, "Loop"),
            _event("model_run", start, duration),
            {"cat": "Kernel", "name": "sgemm", "ts": start + 40, "dur": duration / 10, "args": details},
        ]

    (tmp_path / "profile.json").write_text(json.dumps([*call(0, 90), *call(1000, 900), *call(2000, 300)]))
    (record,) = importers.read(tmp_path / "profile.json")
    assert record["timeline"] == [
        {"name": "outer", "kernel": "outer", "track": "CPU", "start_ms": 0.01, "duration_ms": 0.06},
        {"name": "step", "kernel": "step", "track": "CPU", "start_ms": 0.03, "duration_ms": 0.02},
        {"name": "sgemm", "kernel": "step", "track": "cuda stream 7", "start_ms": 0.04, "duration_ms": 0.03},
    ]


def test_a_stall_is_not_layer_time_but_a_larger_input_is():
    recorded = []
    for number, duration in enumerate([10, 10, 4010, 10]):
        start = 10_000 * number
        recorded += [_event("stalled", start, duration, "Relu"), _event("grown", start + 5000, duration, "Relu")]
        recorded[-1]["args"]["input_type_shape"] = [{"float": [duration]}]
        recorded.append(_event("model_run", start, 9900))
    assert [kernel["time_ms"] for kernel in _kernels(recorded).values()] == pytest.approx([0.01, 1.01])


def test_a_stall_is_not_layer_time_in_a_turn_of_only_three_calls():
    recorded = []
    for number, duration in enumerate([10, 9010, 10]):
        recorded += [_event("stalled", 10_000 * number, duration, "Relu"), _event("model_run", 10_000 * number, 9900)]
    assert _kernels(recorded)["stalled"]["time_ms"] == pytest.approx(0.01)


def test_a_mask_or_an_index_is_not_a_kernels_precision():
    types = {
        "Where": ["bool", "float16"],
        "OneHot": ["int64", "float"],
        "QLinearAdd": ["uint8", "float"],
        "Not": ["bool"],
    }
    recorded = [_event(op, 10 * number, 5, op) for number, op in enumerate(types)]
    for event, kinds in zip(recorded, types.values(), strict=True):
        event["args"]["input_type_shape"] = [{kind: [1]} for kind in kinds]
    kernels = _kernels([*recorded, _event("model_run", 0, 50)])
    assert [kernel["precision"] for kernel in kernels.values()] == ["fp16", "fp32", "int8", "bool"]


def test_the_worker_reads_a_profile_with_a_comma_before_a_bracket(tmp_path):
    text = json.dumps([_event("a", 1, 30, "SequenceInsert"), _event("model_run", 0, 40)])
    (tmp_path / "profile.json").write_text(text.replace("[1]}]", "[1]},]"))
    _, (call,) = events.read_calls(tmp_path / "profile.json")
    assert [node.times_us for node in Totals([call]).nodes()] == [[30]]


def test_the_time_around_a_gpus_nodes_becomes_two_transfers():
    recorded = [_event("a", 310, 100, "Relu", "CUDA"), _graph(300, 120), _event("model_run", 0, 470)]
    calls = list(Reader().calls(recorded))
    rows = events.with_transfers(list(_kernels(recorded).values()), calls, "cuda:1", ["x"], ["y"])
    assert [(row["op"], row["origins"], row["time_ms"], row["inserted"]) for row in rows] == [
        ("CopyToDevice", ["x"], 0.3, True),
        ("Relu", ["a"], 0.1, False),
        ("CopyToHost", ["y"], 0.05, True),
    ]


def test_an_imported_profile_claims_no_precision_that_it_does_not_show(tmp_path):
    fused = "TRTKernel_graph_main_77_0"
    recorded = [
        _event(f"TensorrtExecutionProvider_{fused}_0", 10, 400, fused, "Tensorrt"),
        _event("product", 420, 400, "MatMul", "CUDA"),
        _event("relu", 830, 50, "Relu", "CUDA"),
        _event("model_run", 0, 900),
    ]
    (tmp_path / "profile.json").write_text(json.dumps(recorded))
    run = nbprofile.load(tmp_path / "profile.json")
    precisions = run.layers.set_index("op")["precision"]
    assert precisions.dropna().to_dict() == {"Relu": "fp32"}
    assert "Subgraph" in precisions
    assert "compiled_subgraph" in set(run.advice["kind"])


def test_the_nodes_of_bodies_are_rows_with_their_repeats(tmp_path):
    square = [64, 64]

    def branch(name):
        return helper.make_graph(
            [node("MatMul", ["a", "w"], [name], f"{name}.product")], name, [], [tensor(name, FLOAT, square)]
        )

    steps = [
        node("Less", ["i", "three"], ["early"], "test"),
        node("If", ["early"], ["b"], "choice", then_branch=branch("then"), else_branch=branch("else")),
    ]
    ports = [tensor("i", INT64, []), tensor("going", BOOL, []), tensor("a", FLOAT, square)]
    body = helper.make_graph(steps, "body", ports, [ports[1], tensor("b", FLOAT, square)])
    each = helper.make_graph(
        [node("Tanh", ["row"], ["mapped"], "squash")],
        "each",
        [tensor("row", FLOAT, None)],
        [tensor("mapped", FLOAT, None)],
    )
    nodes = [
        node("Loop", ["ten", "go", "x"], ["looped"], "loop", body=body),
        node("SplitToSequence", ["looped", "sixteen"], ["rows"], "split"),
        node("SequenceMap", ["rows"], ["mapped_rows"], "map", body=each),
        node("ConcatFromSequence", ["mapped_rows"], ["y"], "join", axis=0),
    ]
    constants = {"w": np.eye(64, dtype="f"), "three": 3, "ten": 10, "sixteen": 16, "go": True}
    graph = helper.make_graph(
        nodes,
        "g",
        [tensor("x", FLOAT, square)],
        [tensor("y", FLOAT, square)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    run = quick(models.save(model, tmp_path / "bodies.onnx"), runtime="onnxruntime")
    repeats = {kernel["layer"]: kernel.get("repeats") for kernel in run._record["kernels"]}
    expected = {"test": 10, "choice": 10, "then.product": 3, "else.product": 7, "squash": 4, "loop": None, "map": None}
    assert {name: repeats[name] for name in expected} == expected
    assert set(run.layers["device"]) == {"CPU"}


def test_onnxruntime_takes_its_own_settings_and_its_record_has_a_timeline(cnn, tmp_path):
    config = {"graph_optimization_level": "ORT_DISABLE_ALL", "session.intra_op.allow_spinning": "0"}
    run = quick(cnn, runtime="onnxruntime", config=config, threads=1)
    assert run.layers["sources"].tolist() == [[node.name] for node in models.cnn().graph.node]
    assert run.summary["threads"] == 1
    (record,) = fileformat.read(run.export(tmp_path / "kept.nbprofile"))
    assert [span["kernel"] for span in record["timeline"]] == [kernel["name"] for kernel in record["kernels"]]


def test_a_node_that_seems_cheaper_than_its_event_keeps_the_time_of_an_empty_one():
    kernels = list(_kernels([_event("tiny", 10, 4, "Relu"), _event("model_run", 0, 20)]).values())
    probe.Costs(event_ms=0.005, node_ms=0.0003).set_floors(kernels)
    assert overhead.remove(kernels, 0.005, None)[0]["time_ms"] == pytest.approx(0.0003)


def test_warm_up_calls_are_left_out_of_a_profile(cnn, tmp_path, monkeypatch):
    def call(start, duration_us):
        return [_event("a", start + 1, duration_us, "Relu"), _event("model_run", start, 9900)]

    recorder = capture.Recorder(str(tmp_path))
    recorder.start()
    try:
        session = ort.InferenceSession(cnn)
        session.run(None, {"x": np.ones((1, 3, 32, 32), "f")})
        reader = Reader()
        calls = list(reader.calls([*call(0, 9000), *call(10_000, 1000), *call(20_000, 3000)]))
        monkeypatch.setattr(events, "read_calls", lambda path: (reader, calls))
        monkeypatch.setattr(probe, "costs", lambda *_: probe.Costs(0.0, 0.0))
    finally:
        (model,) = recorder.stop()["models"]
    assert [kernel["time_ms"] for kernel in model["kernels"]] == [pytest.approx(2)]


@pytest.mark.timed
def test_the_profilers_cost_is_not_layer_time(tmp_path):
    # With its cost, they add up to about 10 times the latency. benchmarks/layer_sums.py has the exact target.
    run = quick(_tiny_layers(tmp_path / "tiny.onnx"), runtime="onnxruntime", threads=1, seconds=0.3)
    assert 0.3 < run.summary["layers_ms"] / run.summary["latency_ms"] < 2.5
    assert (run.layers["time_ms"] > 0).all()


@pytest.mark.timed
@pytest.mark.parametrize("calls", [10, 70])
def test_the_profilers_cost_is_not_layer_time_in_a_capture(tmp_path, calls):
    path, x, options = _tiny_layers(tmp_path / "tiny.onnx"), {"x": np.ones(4, "f")}, ort.SessionOptions()
    options.intra_op_num_threads = 1
    ratios = []
    for _ in range(3):
        recorder = capture.Recorder(str(tmp_path))
        recorder.start()
        session = ort.InferenceSession(path, options)
        for _ in range(calls):
            session.run(None, x)
        (model,) = recorder.stop()["models"]
        ends = [time.perf_counter()] + [session.run(None, x) and time.perf_counter() for _ in range(30)]
        ratios.append(sum(kernel["time_ms"] for kernel in model["kernels"]) / statistics.median(np.diff(ends) * 1e3))
        assert model["calls"] == calls
    # Other load only ever adds to the layers.
    assert min(ratios) < 2.5
    assert max(ratios) > 0.3


def test_a_capture_leaves_no_profiling_on_and_random_numbers_as_they_were(tmp_path):
    model = models.single("RandomUniformLike", [4], seed=1.0).SerializeToString()
    x = {"x": np.ones(4, "f")}
    plain = ort.InferenceSession(model)
    expected = [plain.run(None, x)[0].tolist() for _ in range(4)]

    def interrupt():
        raise KeyboardInterrupt

    recorder = capture.Recorder(str(tmp_path))
    recorder.start()
    recorder.at_stop(interrupt)
    used, unused = ort.InferenceSession(model), ort.InferenceSession(model)
    drawn = [used.run(None, x)[0].tolist() for _ in range(3)]
    with pytest.raises(KeyboardInterrupt):
        recorder.stop()
    for session in (used, unused):
        assert not session.get_session_options().enable_profiling
        assert session.end_profiling() == ""
    assert [*drawn, used.run(None, x)[0].tolist()] == expected


def test_a_capture_draws_no_numbers_in_a_branch_that_a_reused_input_now_takes(tmp_path):
    def branch(op, **attributes):
        return helper.make_graph([node(op, ["x"], [op], **attributes)], op, [], [tensor(op, FLOAT, [4])])

    choice = node("If", ["noisy"], ["y"], then_branch=branch("RandomUniformLike", seed=1.0), else_branch=branch("Neg"))
    ports = [tensor("noisy", BOOL, []), tensor("x", FLOAT, [4])], [tensor("y", FLOAT, [4])]
    graph = helper.make_graph([choice], "choice", *ports)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    inputs = {"noisy": np.array(False), "x": np.ones(4, "f")}

    recorder = capture.Recorder(str(tmp_path))
    recorder.start()
    session = ort.InferenceSession(model)
    for _ in range(3):
        session.run(None, inputs)
    inputs["noisy"][...] = True
    assert recorder.stop()["models"]
    assert session.run(None, inputs)[0].tolist() == ort.InferenceSession(model).run(None, inputs)[0].tolist()


@pytest.mark.parametrize(
    ("op", "expected"), [("FusedConv", True), ("Loop", True), ("Subgraph", False), ("LogToFile", False)]
)
def test_a_capture_repeats_no_custom_operator_or_compiled_subgraph(op, expected):
    assert is_repeatable(["MatMul", op]) is expected


def test_a_captured_session_keeps_no_input_alive(tmp_path):
    recorder, values = capture.Recorder(str(tmp_path)), np.ones(4, "f")
    recorder.start()
    session = ort.InferenceSession(models.single("Neg", [4]).SerializeToString())
    session.run(None, {"x": values})
    recorder.stop()
    kept = weakref.ref(values)
    del values
    assert kept() is None


def test_text_goes_in_whole_and_maps_and_sequences_come_out_as_arrays():
    nodes = [
        node(
            "LabelEncoder", ["word"], ["code"], domain="ai.onnx.ml", keys_strings=["é", "bb"], values_floats=[1.0, 2.0]
        ),
        node("ZipMap", ["code"], ["classes"], domain="ai.onnx.ml", classlabels_strings=["z", "a"]),
        node("Identity", ["word"], ["echo"]),
        node("SequenceConstruct", ["code", "code"], ["both"]),
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("classes", "echo", "both")]
    graph = helper.make_graph(nodes, "g", [tensor("word", TensorProto.STRING, [1, 2])], outputs)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    session = ort.InferenceSession(helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString())
    words = np.array([["é", "bb"]])
    for given in (words, np.char.encode(words, "utf-8")):
        classes, echo, both = map(as_array, session.run(None, {"word": as_input(given)}))
        assert (classes.tolist(), both.tolist()) == ([[2, 1]], [[[1, 2]]] * 2)
        assert (echo.dtype.kind, echo.tolist()) == ("U", words.tolist())
    assert as_array([np.ones(2), np.zeros((1, 1))]).tolist() == [1, 1, 0]
