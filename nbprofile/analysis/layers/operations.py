"""One vocabulary for the operations of every format and runtime."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

# A family's name, and what else it is called. Any other operation is a family of its own.
_FAMILIES = {
    "Conv": "Convolution GroupConvolution BinaryConvolution DeformableConvolution FusedConv NhwcConv NhwcFusedConv "
    "ConvInteger QLinearConv DeformConv Conv2D Conv3D DepthwiseConv2dNative Conv2DWithBias PadWithConv2D",
    "ConvTranspose": "Deconvolution ConvolutionBackpropData GroupConvolutionBackpropData QLinearConvTranspose "
    "Conv2DBackpropInput Conv3DBackpropInputV2",
    "MatMul": "Gemm FullyConnected FusedMatMul FusedGemm MatMulInteger QLinearMatMul QGemm DynamicQuantizeMatMul "
    "MatMulIntegerToFloat MatMulNBits Einsum QKVProjection LLMMLP BatchMatMul BatchMatMulV2 BatchMatMulV3",
    "Attention": "ScaledDotProductAttention MultiHeadAttention QAttention GroupQueryAttention SDPA MHA",
    "Recurrent": "LSTM GRU RNN LSTMSequence GRUSequence RNNSequence LSTMCell GRUCell RNNSeq RNNCell LSTM_Seq "
    "DynamicQuantizeLSTM BlockLSTM BlockLSTMV2 CudnnRNN CudnnRNNV3",
    "Pool": "MaxPool AvgPool AveragePool GlobalAveragePool GlobalMaxPool Pooling AdaptiveAvgPool AdaptivePooling "
    "NhwcMaxPool QLinearAveragePool QLinearGlobalAveragePool MaxPoolV2 MaxPool3D AvgPool3D",
    "LayerNorm": "LayerNormalization MVN SkipLayerNormalization SimplifiedLayerNormalization RMSNorm RMS "
    "RMSNormalization InstanceNormalization GroupNormalization",
    "BatchNorm": "BatchNormalization BatchNormInference FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 BatchNormEx",
    "Softmax": "SoftMax LogSoftmax",
    "Reduce": "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL2",
    "Add": "Sum QLinearAdd AddV2 AddN BiasAdd",
    "Mul": "Multiply QLinearMul",
    "Sub": "Subtract",
    "Div": "Divide RealDiv",
    "Pow": "Power",
    "Relu": "ReLU",
    "Clip": "Clamp Relu6",
    "Where": "Select SelectV2",
    "Expand": "Broadcast BroadcastTo",
    "Transpose": "Permute",
    "Concat": "Concatenation ConcatV2 Pack",
    "Slice": "StridedSlice Crop",
    "Split": "VariadicSplit SplitV Unpack",
    "Resize": "Interpolate Upsample Resample ResizeBilinear ResizeNearestNeighbor ResizeBicubic",
    "Shape": "ShapeOf",
    "Reshape": "Flatten Squeeze Unsqueeze Identity Dropout ExpandDims IdentityN StopGradient",
    "Gather": "GatherV2 ResourceGather",
    "Pad": "PadV2 MirrorPad",
    "Cast": "Convert",
    "Quantize": "FakeQuantize QuantizeLinear DequantizeLinear DynamicQuantizeLinear DynamicQuantize",
    "Reorder": "ReorderInput ReorderOutput MemcpyFromHost MemcpyToHost Memcpy CopyToDevice CopyToHost",
    "Loop": "Scan TensorIterator SequenceMap loop",
    "If": "condition",
}
_FAMILY_OF = {op: name for name, others in _FAMILIES.items() for op in others.split()}
# TensorFlow calls its fused and oneDNN kernels after their main operation.
_TENSORFLOW_KERNEL = re.compile(r"^_(Mkl(Native)?(Fused)?|Fused)")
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
# Copies between the host and a device.
TRANSFERS = {"CopyToDevice", "CopyToHost", "MemcpyFromHost", "MemcpyToHost"}


def family(op: str) -> str:
    if op.startswith("_"):
        op = _TENSORFLOW_KERNEL.sub("", op)
    return _FAMILY_OF.get(op, op)


def layer_name(node: Mapping[str, Any]) -> str:
    """The model's own name for a node of its graph, which may be one part of a converted layer."""
    return str(node.get("part_of", node["name"]))


def is_heavy(op: str) -> bool:
    return family(op) in _HEAVY


def is_epilogue(op: str) -> bool:
    return family(op) in _EPILOGUES


def has_body(op: str) -> bool:
    return family(op) in ("Loop", "If")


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
