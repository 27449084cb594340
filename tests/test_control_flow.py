"""The layers in the bodies of loops and branches have rows of their own, on every runtime."""

import onnx
import openvino
import pytest

from tests.support import control_flow
from tests.support.no_peaks import without_peaks
from tests.support.running import quick, quick_sweep

STEPS = {"counted.step": 20, "stopping.step": 4, "scan.step": 3}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "mixed.onnx"
    onnx.save(control_flow.mixed(), path)
    return path


@pytest.fixture(scope="module")
@without_peaks()
def both(mixed):
    return quick_sweep(mixed, runtime=["openvino", "onnxruntime"], threads=1)


@pytest.mark.parametrize("number", [0, 1], ids=["openvino", "onnxruntime"])
def test_a_body_has_the_work_of_all_its_repeats(both, number):
    layers = both.runs[number].layers.set_index("layer")
    assert (layers.loc[list(STEPS), "flops"] / control_flow.STEP_FLOPS).tolist() == list(STEPS.values())
    assert (layers.loc[list(STEPS), "time_ms"] > 0).all()
    assert layers.loc[["counted", "choice", "stopping", "scan"], "flops"].tolist() == [0] * 4
    assert not {"skipped", "unused"}.intersection(layers["sources"].sum())


def test_bodies_align_between_runtimes(both):
    assert set(STEPS) <= set(both.layers.query("matched")["group"])


@without_peaks()
def test_openvinos_own_format_has_its_bodies_too(mixed):
    layers = quick(openvino.Core().read_model(mixed), threads=1).layers.query("op == 'FullyConnected'")
    assert (layers["flops"] / control_flow.STEP_FLOPS).tolist() == list(STEPS.values())
