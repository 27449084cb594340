"""What a module's layers are called, and which operations they are in the vocabulary that the runtimes share."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

_SHARED = {
    "Conv": "conv",
    "ConvTranspose": "convtranspose",
    "MatMul": "linear matmul mm bmm",
    # These have no formula for their arithmetic.
    "Einsum": "einsum addmm baddbmm bilinear",
    "Recurrent": "lstm gru rnn lstmcell grucell rnncell",
    "MultiHeadAttention": "multiheadattention",
    "ScaledDotProductAttention": "scaleddotproductattention",
    "BatchNorm": "batchnorm syncbatchnorm",
    "LayerNorm": "layernorm groupnorm instancenorm rmsnorm",
    "Pool": "maxpool avgpool adaptiveavgpool adaptivemaxpool",
    "Reduce": "mean sum",
    "Softmax": "softmax logsoftmax",
    "Gather": "embedding select indexselect",
    "Reshape": "reshape view flatten unflatten squeeze unsqueeze identity dropout",
    "Transpose": "transpose permute t contiguous",
    "Concat": "cat stack",
    "Split": "split chunk unbind",
    "Cast": "to",
    "Clip": "relu6 clamp hardtanh",
    "Swish": "silu",
    "Sub": "sub rsub",
    "Resize": "upsample upsamplenearest upsamplebilinear",
    **{op: op.lower() for op in ("Add", "Mul", "Div", "Pow", "Relu", "LeakyRelu", "Gelu", "Sigmoid", "Tanh", "Slice")},
}
HEAVY_OPS = (
    "Conv",
    "ConvTranspose",
    "MatMul",
    "Einsum",
    "Recurrent",
    "MultiHeadAttention",
    "ScaledDotProductAttention",
)
_SHARED_OF = {name: op for op, names in _SHARED.items() for name in names.split()}


class Scope(NamedTuple):
    """A module within a model. The model itself has no path."""

    model: str
    path: str
    kind: str
    # PyTorch's own modules are rows as a whole. Those of users are split into their operations.
    is_layer: bool


def is_layer(qualified_class: str) -> bool:
    return qualified_class.startswith(("torch.nn.modules.", "torch.ao.", "nbprofile.twin."))


def operation(aten_name: str) -> str:
    """Alike in the profiler and in a trace: "aten::add_" is "add"."""
    return re.sub(r"^conv(\dd|olution)$", "conv", aten_name.rpartition("::")[2].strip("_"))


def shared_op(kind: str) -> str:
    return _SHARED_OF.get(re.sub(r"_|\dd$", "", kind.lower()), kind)


class Namer:
    """Names the rows of one call of a model, in order. A repeat is numbered."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def _numbered(self, name: str) -> str:
        self._seen[name] += 1
        return name if self._seen[name] == 1 else f"{name}#{self._seen[name]}"

    def layer(self, scope: Scope) -> str:
        return self._numbered(scope.path or scope.kind.lower())

    def functional(self, scope: Scope, op: str) -> str:
        return self._numbered(f"{scope.path}.{op}" if scope.path else op)
