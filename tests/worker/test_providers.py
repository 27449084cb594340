"""ONNX Runtime's providers. Its builds for OpenVINO and CUDA are real; a GPU, and CUDA on one, are stand-ins."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from uv import find_uv_bin

from nbprofile.models.sources.network import Network
from nbprofile.worker import survey
from nbprofile.worker.system import hardware
from tests.support import models, nvml
from tests.support.running import quick_sweep, refusal

# A run with less than 20 s to go measures neither energy nor peaks.
BRIEF = {"timeout": 19}


def _build(package, folder):
    """These packages are all imported as onnxruntime, so each needs a folder of its own.

    uv keeps the unpacked wheel in its cache and links its files, so only the first run downloads or copies anything.
    """
    install = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", folder, package], check=True)
    return str(folder)


@pytest.fixture(scope="module")
def gpu_build(tmp_path_factory):
    return _build("onnxruntime-gpu", tmp_path_factory.mktemp("gpu"))


@pytest.fixture(scope="module")
def with_openvino(tmp_path_factory):
    """Runs of a model that OpenVINO's provider cuts in two, at a node that it lacks."""
    folder = tmp_path_factory.mktemp("openvino")
    net = Network()
    x = net.layer("Relu", "relu", net.conv("first", net.input("x", [1, 8, 16, 16]), (8, 8), 3))
    x = net.layer("Binarizer", "foreign", x, domain="ai.onnx.ml")
    net.conv("third", net.conv("second", x, (8, 8), 3), (8, 8), 3)
    configs = [{"disable_dynamic_shapes": True}, {"precision": "ACCURACY"}, {"device_type": "NPU"}]
    return quick_sweep(
        models.save(net.finish("y", [1, 8, 16, 16]), folder / "m.onnx"),
        runtime="onnxruntime",
        device="openvino",
        config=configs,
        env={"PYTHONPATH": _build("onnxruntime-openvino>=1.24", folder / "build")},
        **BRIEF,
    )


def test_a_compiled_subgraph_is_one_row_that_names_its_layers(with_openvino):
    run = with_openvino.runs[0]
    assert run.layers[["device", "sources"]].to_numpy().tolist() == [
        ["OPENVINO", ["first", "relu"]],
        ["CPU", ["foreign"]],
        ["OPENVINO", ["second", "third"]],
    ]
    assert "compiled_subgraph" in set(run.advice["kind"])
    # Each convolution has 8 × 16 × 16 outputs of 8 × 3 × 3 products.
    assert run.layers["flops"][2] == 2 * 2 * 2048 * 72
    assert run.environment["device_name"] == hardware.cpu_name()


def test_a_compiled_subgraph_has_the_providers_precision_or_none(with_openvino):
    known, unknown = (run.layers.query("device == 'OPENVINO'")["precision"] for run in with_openvino.runs)
    assert known.tolist() == ["fp32"] * 2
    assert unknown.isna().all()
    assert with_openvino.runs[1].summary["precision"] is None


def test_a_provider_that_does_not_start_says_why(with_openvino, gpu_build, cnn, tmp_path, monkeypatch):
    assert "Device NPU is not available" in with_openvino.summary["error"][2]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    message = refusal(cnn, runtime="onnxruntime", device="tensorrt", env={"PYTHONPATH": gpu_build})
    assert "libonnxruntime_providers_tensorrt.so" in message
    assert "NVIDIA GPU" in message


def test_the_cuda_libraries_of_pip_are_loaded(gpu_build, cnn, tmp_path):
    # A library under the name of pip's cuDNN, which leaves a file behind when it is loaded.
    library, mark = Path(gpu_build, "nvidia/cudnn/lib/libcudnn.so.9"), tmp_path / "loaded"
    library.parent.mkdir(parents=True)
    source = f'#include <stdio.h>\n__attribute__((constructor)) void mark() {{ fopen("{mark}", "w"); }}'
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    env = {"PYTHONPATH": gpu_build, "CUDA_VISIBLE_DEVICES": ""}
    assert "could not start CUDAExecutionProvider" in refusal(cnn, runtime="onnxruntime", device="cuda", env=env)
    assert mark.exists()


def test_nvidias_providers_are_listed_for_each_gpu_and_not_without_one(gpu_build, tmp_path, monkeypatch):
    def listed():
        return {row["device"]: row["name"] for row in survey._devices(tmp_path, "onnxruntime", gpu_build)["devices"]}

    nvml.install(tmp_path, monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert listed() == {"TENSORRT:0": "Card 2", "cuda:0": "Card 2", "CPU": hardware.cpu_name()}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert list(listed()) == ["CPU"]


@pytest.fixture(scope="module")
def on_cuda(tmp_path_factory):
    """Card 0 is a Turing, and card 1 an Ampere."""
    folder, net = tmp_path_factory.mktemp("cuda"), Network()
    product = net.layer("MatMul", "product", net.input("x", [64, 64]), net.constant("w", np.eye(64), np.float32))
    net.layer("Softmax", "softmax", product)
    variants = {
        "ampere": {"device": "cuda:1"},
        "switched off": {"device": "cuda:1", "config": {"use_tf32": False}},
        "exact": {"device": "cuda:1", "precision": "fp32", **BRIEF},
        "turing": {"device": "GPU", **BRIEF},
        "tensorrt": {"device": "tensorrt:1", "config": {"trt_fp16_enable": True}, **BRIEF},
    }
    with pytest.MonkeyPatch.context() as patch:
        nvml.install(folder, patch)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "support/fake_cuda"), prepend=os.pathsep)
        path = models.save(net.finish("y", [64, 64]), folder / "m.onnx")
        runs = quick_sweep(path, runtime="onnxruntime", variants=list(variants.values())).runs
    return dict(zip(variants, runs, strict=True))


def test_tf32_is_reported_and_rated_as_such(on_cuda):
    precisions = {name: run.summary["precision"] for name, run in on_cuda.items() if name != "tensorrt"}
    assert precisions == {"ampere": "tf32", "switched off": "fp32", "exact": "fp32", "turing": "fp32"}
    assert on_cuda["ampere"].layers.set_index("layer").loc["softmax", "precision"] == "fp32"
    assert [on_cuda[name].environment["peaks"]["precision"] for name in ("ampere", "switched off")] == ["tf32", "fp32"]


def test_a_run_names_the_card_that_it_ran_on(on_cuda):
    for name, device, card in (("ampere", "cuda:1", "Card 2"), ("turing", "cuda:0", "Card 1")):
        environment = on_cuda[name].environment
        assert (environment["execution_devices"], environment["device_name"]) == ([device], card)
        assert set(on_cuda[name].layers["device"]) == {device}


def test_transfers_are_rows_on_a_gpu(on_cuda):
    kernels = on_cuda["ampere"]._record["kernels"]
    assert [(kernel["op"], kernel["inserted"]) for kernel in kernels] == [
        ("CopyToDevice", True),
        ("MatMul", False),
        ("Softmax", False),
        ("CopyToHost", True),
    ]


def test_what_tensorrt_leaves_goes_to_cuda_on_the_same_card(on_cuda):
    run = on_cuda["tensorrt"]
    assert run.environment["properties"]["providers"].split(",")[:2] == [
        "TensorrtExecutionProvider",
        "CUDAExecutionProvider",
    ]
    assert set(run.layers["device"]) == {"cuda:1"}
