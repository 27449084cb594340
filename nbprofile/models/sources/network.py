"""A small builder of networks with seeded weights, in ONNX's vocabulary."""

from __future__ import annotations

import io
import json
import math
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

if TYPE_CHECKING:
    import onnx

# Old enough for every runtime that we drive, and the first with LayerNormalization.
_OPSET = 17
_IR_VERSION = 8


class Network:
    """Collects layers. Each method adds one and returns the name of its output tensor."""

    def __init__(self) -> None:
        self._nodes: list[dict[str, Any]] = []
        self._inputs: list[dict[str, Any]] = []
        self._constants: dict[str, npt.NDArray[Any]] = {}

    def input(self, name: str, shape: Sequence[int | str], dtype: npt.DTypeLike = np.float32) -> str:
        self._inputs.append({"name": name, "dims": list(shape), "dtype": np.dtype(dtype).name})
        return name

    def constant(self, name: str, value: npt.ArrayLike, dtype: npt.DTypeLike = np.int64) -> str:
        self._constants[name] = np.asarray(value, dtype)
        return name

    def weight(self, name: str, shape: Sequence[int], spread: float, mean: float = 0.0) -> str:
        """Uniform values with the standard deviation `spread`, seeded by their name."""
        values = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
        return self.constant(name, (values - 0.5) * (spread * math.sqrt(12)) + mean, np.float32)

    def layer(self, op: str, name: str, *inputs: str, domain: str | None = None, **attributes: Any) -> str:
        ends = {"inputs": list(inputs), "outputs": [f"{name}.out"]}
        self._nodes.append({"op": op, "name": name, **ends, "domain": domain, "attributes": attributes})
        return f"{name}.out"

    def conv(self, name: str, x: str, channels: tuple[int, int], size: int, stride: int = 1, groups: int = 1) -> str:
        reads, writes = channels[0] // groups, channels[1]
        weight = self.weight(f"{name}.weight", (writes, reads, size, size), (reads * size * size) ** -0.5)
        geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4, "group": groups}
        return self.layer("Conv", name, x, weight, **geometry)  # type: ignore[arg-type]

    def batch_norm(self, name: str, x: str, channels: int) -> str:
        means = {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}
        parts = [self.weight(f"{name}.{part}", [channels], 0.05, mean) for part, mean in means.items()]
        return self.layer("BatchNormalization", name, x, *parts)

    def layer_norm(self, name: str, x: str, width: int) -> str:
        scale, bias = self.weight(f"{name}.weight", [width], 0.05, 1.0), self.weight(f"{name}.bias", [width], 0.05)
        return self.layer("LayerNormalization", name, x, scale, bias, axis=-1)

    def linear(self, name: str, x: str, reads: int, writes: int) -> str:
        product = self.layer("MatMul", name, x, self.weight(f"{name}.weight", (reads, writes), reads**-0.5))
        return self.layer("Add", f"{name}.add", product, self.weight(f"{name}.bias", [writes], 0.05))

    def reshape(self, name: str, x: str, shape: Sequence[int]) -> str:
        return self.layer("Reshape", name, x, self.constant(f"{name}.shape", shape))

    def end(self, output: str, shape: Sequence[int | str]) -> Network:
        """Its one output, named `output`, is that of the last layer."""
        self._nodes[-1]["outputs"], self._output = [output], (output, shape)
        return self

    def finish(self, output: str, shape: Sequence[int | str]) -> onnx.ModelProto:
        return self.end(output, shape).as_onnx()

    def as_onnx(self) -> onnx.ModelProto:
        from onnx import TensorProto, helper, numpy_helper

        nodes = [
            helper.make_node(
                node["op"], node["inputs"], node["outputs"], node["name"], domain=node["domain"], **node["attributes"]
            )
            for node in self._nodes
        ]
        inputs = [
            helper.make_tensor_value_info(
                port["name"], helper.np_dtype_to_tensor_dtype(np.dtype(port["dtype"])), port["dims"]
            )
            for port in self._inputs
        ]
        result = helper.make_tensor_value_info(self._output[0], TensorProto.FLOAT, self._output[1])
        constants = [numpy_helper.from_array(values, name) for name, values in self._constants.items()]
        graph = helper.make_graph(nodes, "demo", inputs, [result], constants)
        domains = sorted({node.domain for node in nodes})
        opsets = [helper.make_opsetid(domain, 1 if domain else _OPSET) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="nbprofile")

    def as_npz(self) -> bytes:
        """An .npz file, from which the worker builds it for PyTorch."""
        tensors = {name: [values.itemsize, values.shape] for name, values in self._constants.items()}
        described = json.dumps({"ports": self._inputs, "nodes": self._nodes, "tensors": tensors}).encode()
        file = io.BytesIO()
        np.savez(file, network=np.frombuffer(described, np.uint8), **self._constants)  # type: ignore[arg-type]
        return file.getvalue()
