"""The record of a script or a cell, with the layers that were captured in it."""

from collections import Counter
from collections.abc import Sequence

from ..analysis.layers import attribution, work
from ..analysis.layers.rounds import join_rounds, main_precision
from ..worker.shared.json_types import Json


def _part_of(described: Json, prefix: str) -> Json:
    return {"part_of": prefix + described["part_of"]} if "part_of" in described else {}


def _graph_of(kernels: Sequence[Json]) -> Json:
    """Where the model's own graph is not at hand, each kernel stands for itself."""
    real = {kernel["name"]: kernel for kernel in kernels if not kernel["inserted"]}
    nodes = [
        {
            "name": name,
            "op": kernel.get("shared_op", kernel["op"]),
            "inputs": [],
            "outputs": [name],
            **_part_of(kernel, ""),
        }
        for name, kernel in real.items()
    ]
    return {"inputs": [], "tensors": {}, "nodes": nodes}


def _by_name(models: Sequence[Json]) -> dict[str, Json]:
    seen: Counter[str] = Counter()
    named = {}
    for model in models:
        seen[model["name"]] += 1
        named[model["name"] if seen[model["name"]] == 1 else f"{model['name']} #{seen[model['name']]}"] = model
    return named


def _layers(events: Sequence[Json]) -> tuple[list[Json], Json]:
    rounds = [_by_name(event["models"]) for event in events]
    kernels: list[Json] = []
    nodes: list[Json] = []
    for name, model in rounds[0].items():
        graph = model["graph"] or _graph_of(model["kernels"])
        joined = join_rounds([each[name]["kernels"] if name in each else [] for each in rounds], graph)
        # Several models may call their layers alike.
        prefix = f"{name}: " if len(rounds[0]) > 1 else ""
        for kernel in work.add_work(attribution.attribute(joined, graph), graph):
            sources = [prefix + source for source in kernel["sources"]]
            calls = max(1, round(model["calls"] * kernel.get("frequency", 1)))
            kernels.append({**kernel, "model": name, "calls": calls, "sources": sources, "reads": []})
            # The many operations of one Keras layer all have its name, so that they can be summed by it.
            kernels[-1]["layer"] = prefix + kernel.get("part_of", kernel["layer"])
        for node in graph["nodes"]:
            ends = {side: [prefix + tensor for tensor in node[side]] for side in ("inputs", "outputs")}
            nodes.append({"name": prefix + node["name"], "op": node["op"], **ends, **_part_of(node, prefix)})
    return kernels, {"inputs": [], "nodes": nodes, "tensors": {}}


def script_parts(events: Sequence[Json]) -> Json:
    """A record's measured parts, from an event per round."""
    kernels, graph = _layers(events)
    runtimes = sorted({model["runtime"] for model in events[0]["models"]})
    rounds = [
        {
            **{key: event[key] for key in ("company", "cpu_time_ms", "peak_memory_mb")},
            **dict.fromkeys(("compile_ms", "first_inference_ms")),
            "turns": [{"latency_ms": [event["wall_ms"]], "calls_per_s": 1e3 / event["wall_ms"]}],
        }
        for event in events
    ]
    return {
        "script": True,
        "settings": {"runtime": ", ".join(runtimes) or None, "precision": main_precision(kernels)},
        "environment": {"output": events[-1]["output"]},
        "notes": [note for event in events for note in event["notes"]],
        "rounds": rounds,
        "kernels": kernels,
        "graph": graph,
    }
