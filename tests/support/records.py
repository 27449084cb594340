"""Records with chosen figures, for testing the analysis without a clock."""

import secrets

from nbprofile import Comparison, Run


def kernel(sources, time_ms, op="Conv", **more):
    sources = sources.split()
    defaults = {"kernel": "jit", "device": "CPU", "precision": "fp32", "host_ms": None, "inserted": False, "family": op}
    name = sources[0] if sources else op
    return {**defaults, "layer": name, "name": name, "op": op, "time_ms": time_ms, "sources": sources, **more}


def chain(names, ops=None):
    nodes, before = [], "x"
    for name in names:
        nodes.append(
            {"name": name, "op": (ops or {}).get(name, "Conv"), "inputs": [before], "outputs": [f"{name}.out"]}
        )
        before = f"{name}.out"
    return {"inputs": ["x"], "nodes": nodes, "tensors": {}}


def record(rounds_ms, kernels=None, turn_group=None, graph=None, load=0.0, **settings):
    """`rounds_ms` holds each round's latency. Records of one `turn_group` took turns."""
    kernels = [kernel("a", rounds_ms[0])] if kernels is None else kernels
    settings = {"model": "m.onnx", "runtime": "openvino", "device": "CPU", "machine": "local", "batch": 1, **settings}
    rounds = [
        {
            "company": f"{turn_group or secrets.token_hex(4)}/{number}",
            "other_load_cores": load,
            "compile_ms": 10.0,
            "first_inference_ms": 5.0,
            "peak_memory_mb": 100.0,
            "turns": [{"latency_ms": [latency] * 50, "calls_per_s": 1000 / latency}] * 4,
        }
        for number, latency in enumerate(rounds_ms)
    ]
    return {
        "id": secrets.token_hex(4),
        "kind": "model",
        "name": "m",
        "created": "2026-01-01T00:00:00+00:00",
        "options": {key: settings[key] for key in ("device", "runtime")},
        "settings": {"streams": 1, "threads": 2, "precision": "fp32", **settings},
        "environment": {"cpu_count": 2, "requests": 1},
        "notes": [],
        "rounds": rounds,
        "kernels": [{"rounds_ms": [each["time_ms"]] * len(rounds), **each} for each in kernels],
        "graph": graph or chain(dict.fromkeys(name for each in kernels for name in each["sources"])),
    }


def run(*arguments, **more):
    return Run(record(*arguments, **more))


def compared(*records):
    return Comparison(records)
