"""Every runtime's operations are in one vocabulary."""

import pytest

from nbprofile.worker.shared.operations import family, tflite_family, torch_op

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("expected", "of_graphs", "of_torch", "of_tflite"),
    [
        ("Conv", ["GroupConvolution", "_MklNativeFusedConv2D"], ["Conv2d", "aten::mkldnn_convolution"], "CONV_2D"),
        ("ConvTranspose", ["Deconvolution"], ["ConvTranspose2d", "aten::conv_transpose2d"], "TRANSPOSE_CONV"),
        ("MatMul", ["Gemm", "FullyConnected"], ["Linear", "aten::addmm", "aten::bmm"], "FULLY_CONNECTED"),
        ("Pool", ["AveragePool"], ["AdaptiveAvgPool2d", "aten::max_pool2d_with_indices"], "Max Pooling (NHWC, F32)"),
        ("Clip", ["Clamp", "Relu6"], ["ReLU6", "aten::hardtanh_"], "RELU6"),
    ],
)
def test_equivalent_operations_have_one_family(expected, of_graphs, of_torch, of_tflite):
    assert {*map(family, [*of_graphs, *map(torch_op, of_torch)]), tflite_family(of_tflite)} == {expected}


@pytest.mark.parametrize("name", ["SplitBackward0", "aten::convolution_backward", "MyConvBlock"])
def test_a_name_that_only_resembles_an_operation_stays_as_it_is(name):
    assert torch_op(name) == name
