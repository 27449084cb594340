"""One vocabulary for the operations of every format and runtime."""

from collections.abc import Mapping
from functools import cache
from typing import Any

# A family's name, and what else it is called. Any other operation is a family of its own.
_FAMILIES = {
    "Conv": "Convolution GroupConvolution BinaryConvolution DeformableConvolution FusedConv NhwcConv NhwcFusedConv "
    "ConvInteger QLinearConv DeformConv",
    "ConvTranspose": "Deconvolution ConvolutionBackpropData GroupConvolutionBackpropData QLinearConvTranspose",
    "MatMul": "Gemm FullyConnected FusedMatMul FusedGemm MatMulInteger QLinearMatMul QGemm DynamicQuantizeMatMul "
    "MatMulIntegerToFloat MatMulNBits Einsum QKVProjection LLMMLP",
    "Attention": "ScaledDotProductAttention MultiHeadAttention QAttention GroupQueryAttention SDPA MHA",
    "Recurrent": "LSTM GRU RNN LSTMSequence GRUSequence RNNSequence LSTMCell GRUCell RNNSeq RNNCell LSTM_Seq "
    "DynamicQuantizeLSTM",
    "Pool": "MaxPool AvgPool AveragePool GlobalAveragePool GlobalMaxPool Pooling AdaptiveAvgPool AdaptivePooling "
    "NhwcMaxPool QLinearAveragePool QLinearGlobalAveragePool",
    "LayerNorm": "LayerNormalization MVN SkipLayerNormalization SimplifiedLayerNormalization RMSNorm RMS "
    "RMSNormalization InstanceNormalization GroupNormalization",
    "BatchNorm": "BatchNormalization BatchNormInference",
    "Softmax": "SoftMax LogSoftmax",
    "Reduce": "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL2",
    "Add": "Sum QLinearAdd",
    "Mul": "Multiply QLinearMul",
    "Sub": "Subtract",
    "Div": "Divide",
    "Pow": "Power",
    "Relu": "ReLU",
    "Clip": "Clamp",
    "Where": "Select",
    "Expand": "Broadcast",
    "Transpose": "Permute",
    "Concat": "Concatenation",
    "Slice": "StridedSlice Crop",
    "Split": "VariadicSplit",
    "Resize": "Interpolate Upsample Resample",
    "Shape": "ShapeOf",
    "Reshape": "Flatten Squeeze Unsqueeze Identity Dropout",
    "Cast": "Convert",
    "Quantize": "FakeQuantize QuantizeLinear DequantizeLinear DynamicQuantizeLinear DynamicQuantize",
    "Reorder": "ReorderInput ReorderOutput MemcpyFromHost MemcpyToHost",
}
_FAMILY_OF = {op: name for name, others in _FAMILIES.items() for op in others.split()}
_HEAVY = {"Conv", "ConvTranspose", "MatMul", "Attention", "Recurrent"}
# What runtimes apply to a kernel's result before they write it out.
_EPILOGUES = {
    *("Add", "Mul", "Sub", "Div", "BatchNorm", "Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Sigmoid", "Tanh"),
    *("HardSigmoid", "HardSwish", "HSwish", "HSigmoid", "Swish", "Mish", "Gelu"),
}
MOVE_ONLY = {
    *("Reshape", "Transpose", "Concat", "Slice", "Split", "Gather", "GatherND", "GatherElements", "Pad", "Tile"),
    *("Expand", "Shape", "Cast", "Reorder", "ConstantOfShape", "Range", "DepthToSpace", "SpaceToDepth", "Where"),
    *("ShuffleChannels", "Size"),
}


def family(op: str) -> str:
    return _FAMILY_OF.get(op, op)


def layer_name(node: Mapping[str, Any]) -> str:
    """The model's own name for a node of its graph, which may be one part of a converted layer."""
    return str(node.get("part_of", node["name"]))


def is_heavy(op: str) -> bool:
    return family(op) in _HEAVY


def is_epilogue(op: str) -> bool:
    return family(op) in _EPILOGUES


@cache
def prominence(op: str) -> int:
    """Of several layers that run as one, the most prominent gives the name."""
    name = family(op)
    if name in _HEAVY:
        return 4
    if name in ("Reshape", "Shape", "Cast", "Quantize", "Reorder"):
        return 0
    if name in ("Pool", "LayerNorm", "Softmax", "Reduce"):
        return 3
    return 1 if name in _EPILOGUES else 2
