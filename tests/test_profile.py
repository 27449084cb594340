"""`profile` from end to end, on the real runtime."""

import hashlib
import math
import subprocess
import sys

import numpy as np
import pytest

import nbprofile
from tests.support import models
from tests.support.running import quick, refusal


def test_summary_agrees_with_the_samples(cnn_run):
    summary, samples = cnn_run.summary, cnn_run.samples
    assert summary[["model", "runtime", "device", "machine", "batch"]].tolist() == [
        "cnn.onnx",
        "openvino",
        "CPU",
        "local",
        1,
    ]
    assert summary["latency_ms"] == pytest.approx(samples["latency_ms"].median())
    assert summary["latency_low_ms"] < summary["latency_ms"] < summary["latency_high_ms"]
    assert summary["latency_ms"] <= summary["p90_ms"] <= summary["p99_ms"]
    assert (summary["rounds"], summary["iterations"]) == (3, len(samples))
    assert samples["round_index"].unique().tolist() == [0, 1, 2]
    assert samples["latency_ms"].sum() >= 600
    assert summary["layers_ms"] == pytest.approx(cnn_run.layers["time_ms"].sum())
    assert min(summary[["compile_ms", "first_inference_ms", "peak_memory_mb", "threads"]]) > 0


def test_each_kernel_names_the_layers_that_it_computes(cnn_run):
    layers = cnn_run.layers.set_index("layer")
    assert layers.loc["stem", "sources"] == ["stem", "stem.bn", "stem.relu"]
    assert layers.loc["tail", "sources"] == ["tail", "add", "tail.relu"]
    assert layers[layers["op"] == "Convolution"].index.tolist() == ["stem", "heavy", "tail"]
    assert {name for sources in layers["sources"] for name in sources} == {
        node.name for node in models.cnn().graph.node
    }
    assert layers["share"].sum() == pytest.approx(1)
    assert layers.loc["heavy", "flops"] == 2 * 32 * 32 * 9 * 32 * 32 + 32 * 32 * 32


@pytest.mark.timed
def test_the_layer_with_the_most_work_takes_the_most_time(cnn):
    assert quick(cnn, seconds=0.2).layers.set_index("layer")["time_ms"].idxmax() == "heavy"


def test_the_environment_is_recorded(cnn_run):
    import openvino

    environment = cnn_run.environment
    assert openvino.get_version().startswith(environment["runtime_version"])
    assert environment["properties"]["PERFORMANCE_HINT"] == "LATENCY"
    assert environment["inputs"] == {"x": "float32[1, 3, 32, 32]"}
    assert environment["cpu"] and environment["peaks"]["gflops_per_s"] > 0  # noqa: PT018


def test_a_run_cannot_be_changed_through_its_tables(cnn_run):
    cnn_run.layers["sources"][0].append("intruder")
    cnn_run.environment["inputs"].clear()
    assert "intruder" not in cnn_run.layers["sources"][0]
    assert cnn_run.environment["inputs"]
    with pytest.raises(AttributeError):
        cnn_run.name = "other"


def test_default_rounds_go_on_until_there_is_an_interval(tmp_path):
    summary = nbprofile.profile(models.save(models.single("Relu", [1, 64]), tmp_path / "tiny.onnx")).summary
    assert summary["rounds"] >= 3
    assert summary["outside_layers_ms"] > summary["layers_ms"] or math.isnan(summary["layers_ms"])


def test_options_take_effect_and_repeat_the_run(cnn):
    data = np.random.default_rng(0).random((5, 3, 32, 32))
    secrets = {"HF_TOKEN": "hunter2", "PROXY": "https://me:hunter2@host", "MODE": "fast"}
    run = quick(cnn, batch=2, threads=1, cut_at="heavy", data=data, config={"ENABLE_CPU_PINNING": False}, env=secrets)
    assert run.environment["inputs"] == {"x": "float32[2, 3, 32, 32]"}
    assert run.environment["properties"]["ENABLE_CPU_PINNING"] == "False"
    assert (run.summary["batch"], run.summary["threads"]) == (2, 1)
    assert run.layers[~run.layers["inserted"]]["layer"].tolist() == ["stem", "heavy"]
    assert math.isnan(run.summary["latency_low_ms"])
    assert list(run.options["env"]) == list(secrets)
    assert "hunter2" not in str(run._record)

    again = nbprofile.profile(cnn, **run.options)
    assert again.options == run.options
    assert nbprofile.compare(run, again).summary["output_error"][1] == 0


@pytest.mark.timed
def test_throughput_keeps_several_requests_in_flight(cnn):
    run = quick(cnn, streams=2, hint="throughput", seconds=0.3)
    summary = run.summary
    assert (summary["streams"], run.environment["requests"]) == (2, 2)
    # By Little's law, throughput times mean latency is the number in flight.
    assert summary["throughput"] * run.samples["latency_ms"].mean() / 1000 == pytest.approx(2, rel=0.35)
    assert run.layers.set_index("layer")["time_ms"].idxmax() == "heavy"


def test_a_replaced_precision_is_reported_as_what_ran(cnn):
    run = quick(cnn, precision="fp16")
    native = "fp16" in nbprofile.devices().set_index("device").loc["CPU", "precisions"]
    assert (run.summary["precision"] == "fp16") == native
    assert ("precision_replaced" in run.advice["kind"].tolist()) != native


def test_dynamic_text_inputs_get_stated_defaults(tmp_path):
    run = quick(models.save(models.encoder(rows=50), tmp_path / "encoder.onnx"))
    assert run.environment["inputs"] == {"input_ids": "int64[1, 128]", "attention_mask": "int64[1, 128]"}
    message = run.advice.set_index("kind").loc["assumed_inputs", "message"]
    assert "batch 1, sequence length 128, input_ids random ids below 50, attention_mask all ones" in message


def test_outputs_that_are_not_finite_are_pointed_out(tmp_path):
    run = quick(models.save(models.single("Log", [1, 64]), tmp_path / "log.onnx"), data=-np.ones((1, 64)))
    assert "non_finite_output" in run.advice["kind"].tolist()


@pytest.mark.timed
def test_other_work_on_the_machine_is_pointed_out(cnn):
    loads = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        run = quick(cnn, seconds=0.5, threads=1)
    finally:
        for load in loads:
            load.kill(), load.wait()
    assert run._record["rounds"][0]["other_load_cores"] > 0.5
    assert "noisy_machine" in run.advice["kind"].tolist() or run.environment["cpu_count"] > 16


def test_odd_characters_in_paths_and_names_just_work(hostile_run):
    layers = hostile_run.layers[hostile_run.layers["op"] == "Convolution"]
    assert layers["sources"].tolist() == [[name] for name in models.HOSTILE_NAMES]


def test_a_model_in_memory_leaves_the_files_it_came_from_alone(cnn, cnn_run, tmp_path):
    import openvino

    openvino.save_model(openvino.Core().read_model(cnn), tmp_path / "m.xml")

    def digests():
        return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in tmp_path.iterdir()}

    before = digests()
    run = quick(openvino.Core().read_model(tmp_path / "m.xml"), batch=3)
    assert digests() == before
    # The file stores its weights in half precision, which is not what they are computed in.
    assert run.summary["precision"] == cnn_run.summary["precision"]
    assert run.summary["batch"] == 3
    assert "heavy" in run.layers.set_index("layer").loc["heavy", "sources"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"device": "tpu"}, 'no device "TPU" on this machine. Present: CPU'),
        ({"shapes": {"input": [1, 3, 32, 32]}}, "x[1,3,32,32]"),
        ({"shapes": [1, 5, 32, 32]}, "could not give the model the inputs x[1, 5, 32, 32]"),
        ({"batch": 10**9}, "of memory is free"),
        ({"config": {"NUM_STREAM": 1}}, "Did you mean NUM_STREAMS"),
        ({"device": "AUTO", "config": {"NONSENSE": 1}}, 'AUTO has no config key "NONSENSE"'),
        ({"cut_at": "heavi"}, "Did you mean heavy"),
        ({"extensions": __file__}, "could not load the extension test_profile.py"),
    ],
)
def test_what_the_model_or_device_cannot_do_is_refused(cnn, options, expected):
    message = refusal(cnn, **options)
    assert expected in message
    assert "src/" not in message


def test_a_missing_gpu_names_the_driver(cnn, tmp_path):
    message = refusal(cnn, device="gpu", env={"OCL_ICD_VENDORS": str(tmp_path)})
    assert "Present: CPU" in message
    assert "OpenCL" in message
