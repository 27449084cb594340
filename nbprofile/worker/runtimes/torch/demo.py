"""Builds a demo as a module, with a submodule for each layer of its ONNX form and the same weights."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import nn

from ...shared.json_types import Json
from ...shared.pytorch.naming import DEMO_LAYERS

Tensors = Sequence[torch.Tensor]


def _filled(module: nn.Module, values: Tensors) -> nn.Module:
    names = [name for name in module.state_dict() if name != "num_batches_tracked"]
    module.load_state_dict(dict(zip(names, values)), strict=False, assign=True)
    return module


def _conv(given: Json, weight: torch.Tensor) -> nn.Module:
    writes, reads, size, _ = weight.shape
    geometry = {"stride": given["strides"], "padding": given["pads"][:2], "groups": given["group"]}
    return _filled(nn.Conv2d(reads * given["group"], writes, size, **geometry, bias=False, device="meta"), [weight])


def _linear(weight: torch.Tensor, *bias: torch.Tensor) -> nn.Module:
    return _filled(nn.Linear(*weight.shape[::-1], bias=bool(bias), device="meta"), [weight.contiguous(), *bias])


def _lstm(given: Json, weight: torch.Tensor, recurrence: torch.Tensor) -> nn.Module:
    # ONNX orders the gates as input, output, forget and cell.
    values = [torch.cat([gates[0].chunk(4)[at] for at in (0, 2, 3, 1)]) for gates in (weight, recurrence)]
    module = _filled(nn.LSTM(weight.shape[2], given["hidden_size"], bias=False), values)
    module.register_forward_hook(lambda _, inputs, result: result[0][:, None])
    return module


# Each is given the attributes and the weights, for a layer that has one input besides.
_MODULES: dict[str, Callable[..., nn.Module]] = {
    "Conv": _conv,
    "BatchNormalization": lambda given, *parts: _filled(nn.BatchNorm2d(len(parts[0])), parts),
    "LayerNormalization": lambda given, *parts: _filled(nn.LayerNorm(len(parts[0])), parts),
    "Gemm": lambda given, *parts: _linear(*parts),
    "MatMul": lambda given, weight: _linear(weight.T),
    "Gather": lambda given, table: nn.Embedding.from_pretrained(table, freeze=False),
    "LSTM": _lstm,
    "Relu": lambda given: nn.ReLU(),
    "Clip": lambda given, low, high: nn.Hardtanh(low.item(), high.item()),
    "MaxPool": lambda given: nn.MaxPool2d(given["kernel_shape"], given["strides"], given["pads"][:2]),
    "GlobalAveragePool": lambda given: nn.AdaptiveAvgPool2d(1),
    "Flatten": lambda given: nn.Flatten(),
    "Softmax": lambda given: nn.Softmax(given["axis"]),
}


def _unsqueeze(x: torch.Tensor, axes: list[int]) -> torch.Tensor:
    for axis in axes:
        x = x.unsqueeze(axis)
    return x


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: a / b,
    "Erf": torch.erf,
    "MatMul": torch.matmul,
    "Cast": lambda x, to: x.float(),
    "Transpose": lambda x, perm: x.permute(perm),
    "Reshape": lambda x, shape: x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)]),
    "Unsqueeze": _unsqueeze,
    "Shape": lambda x, start: x.shape[start:],
    "Slice": lambda x, start, end: x[start[0] : end[0]],
}


class _Function(nn.Module):  # type: ignore[misc]
    def __init__(self, node: Json, constants: Json) -> None:
        super().__init__()
        self._function, self._given, self._slots = _FUNCTIONS[node["op"]], node["attributes"], []
        for position, name in enumerate(node["inputs"]):
            self._slots.append(f"operand{position}" if name in constants else "")
            if name in constants:
                value = constants[name]
                learnt = name.endswith((".weight", ".bias"))
                setattr(self, self._slots[-1], nn.Parameter(value) if learnt else value.tolist())

    def forward(self, *inputs: Any) -> Any:
        live = iter(inputs)
        return self._function(*(getattr(self, slot) if slot else next(live) for slot in self._slots), **self._given)


@cache
def _function_class(op: str) -> type:
    return type(op, (_Function,), {"__module__": DEMO_LAYERS})


class Demo(nn.Module):  # type: ignore[misc]
    def __init__(self, path: str) -> None:
        super().__init__()
        with np.load(path, allow_pickle=False) as stored:
            self.described = json.loads(stored["network"].tobytes())
            constants = {name: torch.from_numpy(stored[name]) for name in stored if name != "network"}
        nodes, layers, self._steps = self.described["nodes"], {}, []
        last_reader = {name: node["name"] for node in nodes for name in node["inputs"]}
        for node in nodes:
            live = [name for name in node["inputs"] if name not in constants]
            if node["op"] in _MODULES and len(live) == 1:
                layer = _MODULES[node["op"]](
                    node["attributes"], *(constants[n] for n in node["inputs"] if n not in live)
                )
            else:
                layer = _function_class(node["op"])(node, constants)
            layers[node["name"]] = layer
            spent = {name for name in live if last_reader[name] == node["name"]}
            self._steps.append((layer, live, node["outputs"][0], spent))
        # A layer may also be the parent of others, and must be in place before them.
        for name in sorted(layers, key=lambda name: name.count(".")):
            *parents, own = name.split(".")
            holder: nn.Module = self
            for parent in parents:
                holder = holder._modules.setdefault(parent, nn.Module())
            holder._modules[own] = layers[name]

    def forward(self, **values: Any) -> Any:
        for layer, reads, writes, spent in self._steps:
            values[writes] = layer(*(values[name] for name in reads))
            for name in spent:
                del values[name]
        return values
