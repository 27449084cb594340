"""PyTorch's operators in our vocabulary."""

import re
from functools import cache

_FAMILIES = {
    "ConvTranspose": r"(cudnn_|mkldnn_)?conv(olution)?_transpose(\dd)?",
    "Conv": r"(cudnn_|mkldnn_|miopen_|thnn_|slow_)?conv(olution|\dd|_depthwise\dd)(_relu|_add_relu|_pointwise)?",
    "MatMul": r"linear(_relu|_dynamic)?|(add|badd)?b?mm|matmul|einsum",
    "Attention": r"scaled_dot_product.*attention.*|native_multi_head_attention",
    "Recurrent": r"lstm|gru|rnn_tanh|rnn_relu|cudnn_rnn|mkldnn_rnn_layer",
    "Pool": r"(adaptive_)?(max|avg)_pool\dd(_with_indices)?",
    "BatchNorm": r"(native_|cudnn_)?batch_norm.*",
    "LayerNorm": r"(native_)?(layer|group|instance|rms)_norm",
    "Softmax": r"(log_)?softmax",
    "Reduce": r"mean|sum|amax|amin|prod",
    "Clip": r"hardtanh|relu6|clamp",
    "Reshape": r"view|reshape|flatten|(un)?squeeze|dropout|detach",
    "Transpose": r"t|transpose|permute",
    "Concat": r"cat|stack",
    "Gather": r"embedding|index_select|gather",
    "Resize": r"upsample.*",
    "Split": r"split.*|chunk|unbind",
    "Cast": r"to|to_copy",
    "Swish": r"silu",
    "HardSwish": r"hardswish",
    "HardSigmoid": r"hardsigmoid",
    "LeakyRelu": r"leaky_relu",
    **{name: name.lower() for name in ("Relu", "Gelu", "Sigmoid", "Tanh", "Add", "Mul", "Sub", "Div", "Pow", "Slice")},
}
BACKWARD = "autograd::engine::evaluate_function: "


@cache
def family(operator: str) -> str:
    bare = operator.rpartition("::")[2].strip("_")
    return next((name for name, pattern in _FAMILIES.items() if re.fullmatch(pattern, bare)), op_name(operator))


def op_name(operator: str) -> str:
    return operator.removeprefix(BACKWARD)


def is_backward(operator: str) -> bool:
    return operator.startswith((BACKWARD, "torch::autograd::")) or operator.rstrip("0123456789").endswith("Backward")
