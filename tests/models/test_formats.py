"""Models as their own frameworks save them."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from nbprofile.models.formats.onnx_outline import Outline
from nbprofile.models.sources import demos
from nbprofile.worker.protocol import Failure
from tests.support.planned import open_session
from tests.support.running import quick, quick_sweep, refusal


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    script = Path(__file__).parent.parent / "support/other_formats.py"
    writers = [subprocess.Popen([sys.executable, "-P", script, name, folder]) for name in ("tensorflow", "paddle")]
    assert [writer.wait() for writer in writers] == [0, 0]
    return folder


@pytest.fixture(scope="module")
def measured(saved):
    return cache(lambda name: quick(saved / name))


@pytest.mark.parametrize(
    ("name", "convolution"),
    [
        ("frozen.pb", "first_conv"),
        ("saved", "first_conv"),
        ("model.tflite", "first_conv"),
        ("model.pdmodel", "conv2d"),
    ],
)
def test_layers_have_the_frameworks_names(measured, name, convolution):
    run = measured(name)
    (row,) = run.layers.query("op == 'Convolution'").itertuples()
    assert any(convolution in source for source in row.sources)
    assert row.flops == pytest.approx(2 * 32 * 32 * 16 * 27, rel=0.05)
    assert run.summary["batch"] == 1


def test_a_frozen_graph_is_cut_at_a_name_that_openvino_drops(saved, measured):
    assert measured("frozen.pb").layers.query("op == 'Convolution'")["sources"].item() == [
        "first_conv",
        "first_relu",
    ]
    layers = quick(saved / "frozen.pb", cut_at="first_conv").layers
    assert {name for sources in layers["sources"] for name in sources} == {"first_conv"}
    assert "no layer of the model" in refusal(saved / "frozen.pb", cut_at="nonsense")


@pytest.mark.parametrize("name", ["frozen.pb", "model.tflite"])
def test_a_truncated_file_is_refused(saved, tmp_path, name):
    (tmp_path / name).write_bytes((saved / name).read_bytes()[:900])
    # A whole run would go on to import TensorFlow, to see whether that can read it.
    with pytest.raises(Failure) as caught:
        open_session(tmp_path / name, tmp_path)
    message = str(caught.value)
    assert name in message
    assert "again" in message


def test_an_ir_file_aligns_with_the_onnx_file_that_it_came_from(cnn, tmp_path):
    import openvino

    openvino.save_model(openvino.Core().read_model(cnn), tmp_path / "cnn.xml", compress_to_fp16=False)
    comparison = quick_sweep([cnn, tmp_path / "cnn.xml"])
    assert comparison.layers["matched"].all()
    assert {"stem", "heavy", "tail"} <= set(comparison.layers["group"])
    assert comparison.summary["output_error"][1] < 1e-4


def test_the_transformer_demo_runs_on_both_runtimes_alike():
    comparison = quick_sweep("demo:transformer", runtime=["openvino", "onnxruntime"], shapes={"input_ids": (1, 16)})
    assert comparison.summary["output_error"][1] < 0.02
    assert comparison.layers["group"].nunique() >= 32
    for run in comparison.runs:
        products = run.layers.query("op in ('FullyConnected', 'MatMul', 'Gemm', 'FusedMatMul')")
        assert len(products) >= 24
        assert not any(layer.endswith(".add") for layer in products["layer"])


# The published counts of parameters.
@pytest.mark.parametrize(("name", "millions"), [("resnet18", 11.69), ("resnet50", 25.56), ("mobilenet", 3.50)])
def test_demos_have_the_size_of_their_originals(name, millions):
    model = demos.DEMOS[name]().as_onnx()
    weights = [tensor for tensor in model.graph.initializer if "running" not in tensor.name]
    assert sum(len(tensor.raw_data) for tensor in weights) / 4e6 == pytest.approx(millions, abs=0.01)
    assert Outline(model).graph({}, {})["tensors"]["logits"] == [4, [1, 1000]]
