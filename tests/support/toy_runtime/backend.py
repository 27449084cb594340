"""Runs an ONNX model node by node with onnx's reference operators, and times each node."""

import json
import time
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from nbprofile.worker.plugin import Backend, Feed, Port, Session, attempt, cpu_device, elapsed_ms


class Interpreter(Session):
    def __init__(self, variant, counting):
        graph = json.loads(Path(variant["graph"]).read_bytes())
        ports = [Port(port["name"], port["dims"], np.dtype(port["dtype"])) for port in graph["ports"]]
        self.feed = Feed(ports, variant, graph)
        started = time.perf_counter()
        with attempt(f"load {variant['label']}", "Use only standard operators"):
            self._model = ReferenceEvaluator(variant.get("adapted") or variant["model"])
        self.compile_ms = elapsed_ms(started)
        self._values = dict(self._model.rt_inits_)
        self._totals_ms, self._intervals = np.zeros(len(self._model.rt_nodes_)), []
        self._counts = counting is not None
        self.bind(self.feed.values(0))

    def bind(self, values):
        self._values.update(values)

    def call(self):
        for position, node in enumerate(self._model.rt_nodes_):
            started = time.perf_counter()
            self._values.update(zip(node.output, node.run(*map(self._values.get, node.input)), strict=False))
            if self._counts:
                self._totals_ms[position] += elapsed_ms(started)

    def outputs(self):
        return {name: self._values[name] for name in self._model.output_names}

    def describe(self):
        return {
            "settings": {"devices": ["CPU"], "streams": 1, "threads": 1, "requests": 1},
            "environment": {"runtime_version": onnx.__version__, "device_name": cpu_device()["name"]},
            "notes": [],
        }

    def graph(self):
        # The client has read the layers from the file, and infers their shapes.
        return {"tensors": {}}

    def read_counters(self, calls):
        self._intervals.append((calls, self._totals_ms))
        self._totals_ms = np.zeros_like(self._totals_ms)

    def kernels(self, intervals):
        calls, totals_ms = map(sum, zip(*(self._intervals[number] for number in intervals), strict=True))
        common = {"kernel": "numpy", "device": "CPU", "precision": "fp32", "host_ms": None, "inserted": False}
        kernels, writers = [], {}
        for node, total_ms in zip((node.onnx_node for node in self._model.rt_nodes_), totals_ms, strict=True):
            reads = [writers[name] for name in node.input if name in writers]
            writers.update(dict.fromkeys(node.output, len(kernels)))
            own = {"name": node.name, "op": node.op_type, "origins": [node.name], "reads": reads}
            kernels.append({**common, **own, "time_ms": total_ms / calls})
        return kernels


BACKEND = Backend(onnx.__version__, lambda: [cpu_device()], Interpreter)
