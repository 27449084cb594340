"""How much arithmetic and memory traffic the model's layers need, from their shapes alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .operations import MOVE_ONLY, family, is_epilogue, is_heavy, layer_name

Json = Mapping[str, Any]
Shapes = Sequence[Sequence[int]]

_ITEM_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1}
# They read only as much of their first input as they write.
_PICK = {"Gather", "GatherND", "GatherElements", "Slice"}
_PER_ELEMENT = {
    **dict.fromkeys(
        ("Pow", "Sqrt", "Exp", "Log", "Erf", "Abs", "Neg", "Negative", "Min", "Max", "Minimum", "Maximum"), 1
    ),
    **dict.fromkeys(("Equal", "Less", "Greater", "Not", "And", "Or", "Floor", "Round", "Sin", "Cos", "Reciprocal"), 1),
    **{"BatchNorm": 2, "Quantize": 2, "Softmax": 5, "LayerNorm": 8},
}
# Where the weights are among a layer's inputs, if not second.
_WEIGHTS_AT = {"QLinearConv": 3, "QLinearConvTranspose": 3}


def _conv(node: Json, reads: Shapes, writes: Shapes) -> float:
    weights = reads[_WEIGHTS_AT.get(node["op"], 2 if node["op"] == "DeformableConvolution" else 1)]
    # Each output sums over one filter. OpenVINO's grouped weights have a leading axis of groups.
    return 2 * math.prod(writes[0]) * math.prod(weights[1 + len(weights) - len(writes[0]) :])


def _conv_transpose(node: Json, reads: Shapes, writes: Shapes) -> float:
    weights = reads[_WEIGHTS_AT.get(node["op"], 1)]
    return 2 * math.prod(reads[0]) * math.prod(weights[1 + len(weights) - len(reads[0]) :])


def _matmul(node: Json, reads: Shapes, writes: Shapes) -> float:
    if node["op"] == "Einsum":
        return math.nan
    transposed = node.get("attributes", {}).get("transpose_a") and len(reads[0]) > 1
    return 2 * math.prod(writes[0]) * reads[0][-2 if transposed else -1]


def _attention(node: Json, reads: Shapes, writes: Shapes) -> float:
    if node["op"] != "ScaledDotProductAttention" and not (node["op"] == "Attention" and len(reads[1]) == 4):
        return math.nan
    return 2 * (math.prod(reads[0]) + math.prod(writes[0])) * reads[1][-2]


def _recurrent(node: Json, reads: Shapes, writes: Shapes) -> float:
    first = {"LSTM": 1, "GRU": 1, "RNN": 1, "LSTMSequence": 4, "GRUSequence": 3, "RNNSequence": 3}.get(node["op"])
    return math.nan if first is None else 2 * math.prod(reads[0][:2]) * sum(map(math.prod, reads[first : first + 2]))


def _pool(node: Json, reads: Shapes, writes: Shapes) -> float:
    window = node.get("attributes", {}).get("kernel")
    return math.prod(writes[0]) * math.prod(window) if window else math.prod(reads[0])


_FORMULAS: dict[str, Callable[[Json, Shapes, Shapes], float]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MatMul": _matmul,
    "Attention": _attention,
    "Recurrent": _recurrent,
    "Pool": _pool,
    "Reduce": lambda node, reads, writes: math.prod(reads[0]),
}


def flops(node: Json, tensors: Json) -> float:
    """A multiply-add counts as two. NaN for an operation or a shape that is not known."""
    kind = family(node["op"])
    if kind in MOVE_ONLY:
        return 0
    reads, writes = ([tensors.get(name, (None, None))[1] for name in node[side]] for side in ("inputs", "outputs"))
    try:
        if kind in _FORMULAS:
            return _FORMULAS[kind](node, reads, writes)
        return _PER_ELEMENT.get(kind, 1 if is_epilogue(kind) else math.nan) * math.prod(writes[0])
    except (TypeError, IndexError):
        return math.nan


def _traffic(nodes: Sequence[Json], precision: str | None, tensors: Json, readers: Mapping[str, int]) -> float:
    """The bytes of what these layers read from outside and write for others."""
    inner_reads: dict[str, int] = defaultdict(int)
    moved: dict[str, str] = {}
    written = {name for node in nodes for name in node["outputs"][:1]}
    for node in nodes:
        kind = family(node["op"])
        for position, name in enumerate(node["inputs"]):
            inner_reads[name] += 1
            if name and name not in written and kind != "Shape":
                moved[name] = node["outputs"][0] if kind in _PICK and position == 0 else name
    moved.update({name: name for name in written if inner_reads[name] < readers.get(name, 1)})
    total = 0.0
    for name in moved.values():
        size, dims = tensors.get(name, (None, None))
        if size is None or dims is None:
            return math.nan
        total += math.prod(dims) * (min(size, _ITEM_BYTES.get(precision or "", size)) if size <= 4 else size)
    return total


def add_work(kernels: Sequence[Json], graph: Json) -> list[dict[str, Any]]:
    """The kernels, each with `flops` and `bytes`. A layer that runs as several kernels counts for one of them."""
    parts, tensors = defaultdict(list), graph["tensors"]
    readers: dict[str, int] = {}
    for node in graph["nodes"]:
        parts[layer_name(node)].append(node)
        for name in node["inputs"]:
            readers[name] = readers.get(name, 0) + 1
    computed_by: dict[str, int] = {}
    for exact in (True, False):
        for index, kernel in enumerate(kernels):
            for name in () if kernel["inserted"] else kernel["sources"]:
                if not exact or any(family(node["op"]) == family(kernel["op"]) for node in parts[name]):
                    computed_by.setdefault(name, index)

    result = []
    for index, kernel in enumerate(kernels):
        nodes = [node for name in kernel["sources"] if computed_by.get(name) == index for node in parts[name]]
        convs = [node for node in nodes if family(node["op"]) == "Conv"]
        total = traffic = math.nan
        if kernel["inserted"]:
            total = 0
        # Several convolutions in one kernel are duplicates that the runtime merged, and it is not known which ran.
        elif nodes and len({flops(node, tensors) for node in convs}) <= 1:
            nodes = [node for node in nodes if not any(node is other for other in convs[1:])]
            # Beside a convolution or a product, an activation that has no formula makes no difference.
            minor = any(is_heavy(node["op"]) for node in nodes)
            counts = [(flops(node, tensors), is_heavy(node["op"])) for node in nodes]
            total = math.fsum(amount for amount, heavy in counts if heavy or not minor or not math.isnan(amount))
            traffic = _traffic(nodes, kernel["precision"], tensors, readers)
        known = {
            key: None if math.isnan(value) else int(value) for key, value in (("flops", total), ("bytes", traffic))
        }
        result.append({**kernel, **known})
    return result
