import math

import pytest

from nbprofile.analysis.layers.attribution import attribute
from nbprofile.analysis.layers.work import add_work, flops
from nbprofile.models.formats.onnx_outline import Outline
from nbprofile.models.sources import demos
from tests.support import control_flow
from tests.support.records import kernel

pytestmark = pytest.mark.quick


def _multiply_adds(model, shapes):
    graph = Outline(model).graph(shapes, {})
    return sum(flops(node, graph["tensors"]) for node in graph["nodes"] if node["op"] in ("Conv", "MatMul", "Gemm")) / 2


# The multiply-adds that torchvision publishes for these networks.
@pytest.mark.parametrize(("name", "billions"), [("resnet18", 1.81), ("resnet50", 4.09), ("mobilenet", 0.30)])
def test_convolutional_totals_match_the_published_counts(name, billions):
    assert _multiply_adds(demos.DEMOS[name]().as_onnx(), {}) / 1e9 == pytest.approx(billions, abs=0.005)


def test_an_encoder_of_bert_bases_size_matches_its_published_count():
    # TinyBERT (Jiao et al., 2020) gives 22.5 GFLOPs for BERT-base's 12 layers at 128 tokens.
    layer = demos._transformer(depth=1, width=768, heads=12)
    shapes = {"input_ids": [1, 128], "attention_mask": [1, 128]}
    assert 12 * 2 * _multiply_adds(layer.as_onnx(), shapes) / 1e9 == pytest.approx(22.5, rel=0.01)


@pytest.mark.parametrize(
    ("op", "reads", "writes", "expected"),
    [
        ("GroupConvolution", [[1, 8, 5, 5], [4, 2, 2, 3, 3]], [1, 8, 5, 5], 2 * 200 * 18),
        ("ConvTranspose", [[1, 8, 5, 5], [8, 4, 2, 2]], [1, 4, 10, 10], 2 * 200 * 16),
        (
            "ScaledDotProductAttention",
            [[1, 2, 5, 4], [1, 2, 7, 4], [1, 2, 7, 4]],
            [1, 2, 5, 4],
            2 * 2 * (2 * 5 * 7 * 4),
        ),
        ("LSTM", [[5, 1, 3], [1, 16, 3], [1, 16, 4]], [5, 1, 1, 4], 2 * 5 * (48 + 64)),
        ("Transpose", [[2, 3]], [3, 2], 0),
        ("Mystery", [[2, 3]], [2, 3], math.nan),
        ("MatMul", [None, [3, 3]], [2, 3], math.nan),
    ],
)
def test_operations_are_counted_from_their_shapes(op, reads, writes, expected):
    tensors = {**{f"in{number}": [4, dims] for number, dims in enumerate(reads)}, "out": [4, writes]}
    node = {"op": op, "inputs": list(tensors)[:-1], "outputs": ["out"]}
    assert flops(node, tensors) == pytest.approx(expected, nan_ok=True)


def _convolutions(second_input, second_weights):
    nodes = [
        {"name": "first", "op": "Conv", "inputs": ["x", "w1"], "outputs": ["a"]},
        {"name": "second", "op": "Conv", "inputs": [second_input, "w2"], "outputs": ["b"]},
    ]
    tensors = {name: [4, [1, 8, 5, 5]] for name in ("x", "a", "b")}
    return {"nodes": nodes, "tensors": {**tensors, "w1": [4, [8, 8, 1, 1]], "w2": [4, second_weights]}}


@pytest.mark.parametrize(
    ("graph", "more", "per_output"),
    [
        (_convolutions("a", [8, 1, 3, 3]), {}, 8 + 9),
        (_convolutions("a", [8, 1, 1, 3, 3]), {}, 8 + 9),
        (_convolutions("x", [8, 8, 1, 1]), {}, 8),
        (_convolutions("x", [8, 8, 1, 1]), {"compiled": True}, 8 + 8),
    ],
    ids=["depthwise", "OpenVINO's depthwise", "duplicates", "a compiled subgraph"],
)
def test_convolutions_in_one_kernel_all_count_unless_they_are_duplicates(graph, more, per_output):
    (fused,) = add_work([kernel("first second", 1.0, **more)], graph)
    assert fused["flops"] == 2 * 200 * per_output


def test_a_layers_work_goes_to_its_own_kernel_and_not_to_one_that_prepares_for_it():
    graph = _convolutions("a", [8, 8, 1, 1])
    kernels = [kernel("first", 0.1, "Subgraph", layer="first (Subgraph)"), kernel("first", 1.0, "Subgraph")]
    assert [each["flops"] for each in add_work(kernels, graph)] == [None, 2 * 200 * 8]


def test_a_loop_whose_body_was_not_timed_names_its_layers_and_guesses_no_work():
    graph = Outline(control_flow.loop(20)).graph({}, {})
    (whole,) = add_work(attribute([kernel("loop", 1.0, "Loop", origins=["loop"], reads=[])], graph), graph)
    assert (whole["layer"], whole["flops"]) == ("loop", None)
    assert "loop.step" in whole["sources"]


def test_bytes_leave_out_what_a_fused_kernel_keeps_to_itself():
    nodes = [
        {"name": "product", "op": "MatMul", "inputs": ["x", "w"], "outputs": ["inner"]},
        {"name": "relu", "op": "Relu", "inputs": ["inner"], "outputs": ["y"]},
    ]
    tensors = {"x": [4, [2, 3]], "w": [4, [3, 5]], "inner": [4, [2, 5]], "y": [4, [2, 5]]}
    (fused,) = add_work([kernel("product relu", 1.0, "MatMul", precision="fp16")], {"nodes": nodes, "tensors": tensors})
    assert (fused["flops"], fused["bytes"]) == (2 * 10 * 3 + 10, 2 * (6 + 15 + 10))
