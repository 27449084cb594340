"""The two one-layer models with which the worker measures a device's peaks."""

import json

from ...storage import files
from ...worker.shared.messages import Variant

_WIDTH = 512


def _build(kind: str) -> bytes:
    from .network import Network

    net = Network()
    x = net.input("mask", ["rows", _WIDTH])
    if kind == "compute":
        net.layer("MatMul", "product", x, net.weight("weight", (_WIDTH, _WIDTH), _WIDTH**-0.5))
    else:
        net.layer("Relu", "copy", x)
    return bytes(net.finish("y", ["rows", _WIDTH]).SerializeToString())


def probes() -> dict[str, Variant]:
    """Each probe's fields for the worker. Its input is called a mask, and so is quickly filled with ones."""
    folder = files.folder("models")
    graph = folder / "probe-1.json"
    paths = {kind: folder / f"probe-{kind}-1.onnx" for kind in ("compute", "memory")}
    for kind, path in paths.items():
        if not path.exists():
            files.write(path, _build(kind))
    if not graph.exists():
        port = {"name": "mask", "dims": ["rows", _WIDTH], "dtype": "float32"}
        outline = {"ports": [port], "free_dims": {"mask": ["rows", ""]}, "nodes": [], "tensors": {}, "node_count": 1}
        files.write(graph, json.dumps(outline).encode())
    common: Variant = {"format": "onnx", "graph": str(graph), "width": _WIDTH}
    return {kind: {**common, "model": str(path), "label": kind} for kind, path in paths.items()}
