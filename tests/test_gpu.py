"""OpenVINO's real GPU plugin, on a software device. Its times say nothing about a real GPU."""

import numpy as np
import pytest

import nbprofile
from tests.support.running import quick, quick_sweep


@pytest.fixture(scope="module")
def detector(softgpu):
    return quick_sweep("demo:detector", device=["cpu", "gpu"], env=softgpu, seconds=0.2)


def test_detection_output_is_marked_as_run_on_the_cpu(detector):
    run = detector.runs[1]
    on_cpu = run.layers.query("device == 'CPU'")
    assert on_cpu[["layer", "op"]].values.tolist() == [["detection_output", "DetectionOutput"]]
    assert set(run.layers["device"]) == {"GPU", "CPU"}
    advice = run.advice.set_index("kind").loc["cpu_fallback"]
    assert advice["layers"] == ["detection_output"]
    assert advice["saving_ms"] == on_cpu["time_ms"].item()
    assert "cpu_fallback" not in detector.runs[0].advice["kind"].tolist()


def test_the_first_convolution_is_not_lost_and_no_result_is_counted(detector):
    layers = detector.runs[1].layers
    convolutions = layers.query("op == 'Convolution'").set_index("layer")
    assert sorted(convolutions.index) == ["boxes", "conv1", "conv2", "scores"]
    assert (convolutions["time_ms"] > 0).all()
    assert layers["layer"][:2].tolist() == ["conv1 (Reorder)", "conv1"]
    assert "Result" not in set(layers["op"])


def test_cpu_and_gpu_align_and_agree(detector):
    assert detector.summary["run"].tolist() == ["CPU", "GPU"]
    assert detector.layers["matched"].all()
    assert {"conv1", "conv2", "boxes", "scores", "detection_output"} <= set(detector.layers["group"])
    assert detector.summary["output_error"][1] < 0.01


def test_hetero_tells_each_layers_device(softgpu):
    import openvino
    import openvino.opset14 as ops

    x = ops.parameter([4, 4], np.float32)
    # The GPU plugin has no Inverse.
    y = ops.sigmoid(ops.inverse(ops.relu(x, name="before"), name="inverse"), name="after")
    run = quick(openvino.Model([y], [x]), device="hetero:gpu,cpu", env=softgpu, threads=1)
    assert run.layers[["layer", "device"]].values.tolist() == [["before", "GPU"], ["inverse", "CPU"], ["after", "GPU"]]
    assert run.advice.set_index("kind").loc["cpu_fallback", "layers"] == ["inverse"]


def test_auto_tells_the_device_that_it_chose(softgpu):
    run = quick("demo:detector", device="AUTO:GPU,CPU", env=softgpu)
    assert (run.summary["device"], run.environment["execution_devices"]) == ("AUTO:GPU,CPU", ["GPU"])
    assert set(run.layers.query("op == 'Convolution'")["device"]) == {"GPU"}


def test_devices_lists_the_gpu(softgpu, monkeypatch):
    for name, value in softgpu.items():
        monkeypatch.setenv(name, value)
    devices = nbprofile.devices().set_index("device")
    assert devices.loc["CPU", "runtimes"] == ["openvino", "onnxruntime", "torch", "tensorflow"]
    assert devices.loc["GPU", "memory_gb"] > 0
