"""The XML of -exec_graph_path: the kernels, with their edges and the layers that each was made of."""

from collections import defaultdict
from xml.etree import ElementTree

from ...worker.shared.json_types import Json
from ...worker.shared.openvino_counters import (
    CONSTANTS,
    kernel_name,
    origins,
    precision,
    precision_in_name,
    runs_on_host,
)
from ..cells import amount
from ..profile import Profile, kernel
from ..source import Source, Unreadable, cut_short, several
from . import counters


def _root(text: str) -> ElementTree.Element:
    if "<!ENTITY" in text:
        raise Unreadable("defines XML entities, which no execution graph does. Use the file as its tool wrote it.")
    if text.count("</net>") > 1:
        raise several("one graph after another")
    if "</net>" not in text:
        raise cut_short("its XML does not end")
    try:
        return ElementTree.fromstring(text[text.find("<net") : text.rfind("</net>") + len("</net>")])
    except ElementTree.ParseError as error:
        raise Unreadable(f"is damaged XML ({error}). Copy or write it again.") from None


def _kernel(node: Json, device: str | None) -> Json:
    name, op, primitive = node.get("name", ""), node.get("type", ""), node.get("primitiveType", "undef")
    inserted = counters.is_inserted(name, op)
    return kernel(
        name,
        op,
        amount(node["execTimeMcs"], f"layer {name}") / 1e3,
        kernel=kernel_name(primitive),
        device="CPU" if device == "GPU" and runs_on_host(op, primitive) else device,
        precision=precision_in_name(primitive, device) or precision(node.get("runtimePrecision", "")),
        sources=[] if inserted else origins(node) or [name],
        inserted=inserted,
    )


def add_graph(profile: Profile, source: Source) -> Profile:
    root = _root(source.text)
    nodes = {
        layer.get("id"): {**data.attrib, **layer.attrib}
        for layer in root.iterfind("layers/layer")
        for data in layer.findall("data")[:1]
    }
    producers, consumers = defaultdict(list), defaultdict(list)
    for edge in root.iterfind("edges/edge"):
        producers[edge.get("to-layer")].append(edge.get("from-layer"))
        consumers[edge.get("from-layer")].append(edge.get("to-layer"))
    order = sorted(nodes, key=lambda key: amount(nodes[key].get("execOrder", "0").lstrip("-"), "execOrder"))
    # What prepares weights ran once, while compiling.
    constant = {key for key in order if nodes[key].get("type") in CONSTANTS}
    for key in order:
        if producers[key] and constant.issuperset(producers[key]):
            constant.add(key)
    device = counters.device_of([node.get("primitiveType", "") for node in nodes.values()])
    timed = [
        key for key in order if key not in constant and nodes[key].get("execTimeMcs", "not_executed") != "not_executed"
    ]
    kernels = {key: _kernel(nodes[key], device) for key in timed}
    if not any(each["time_ms"] for each in kernels.values()):
        raise Unreadable("is an execution graph without timings. Run benchmark_app with -pc besides -exec_graph_path.")
    served: dict[str | None, list[str]] = {}
    for key in reversed(order):
        own = kernels[key]["sources"] if key in kernels else []
        served[key] = own[:1] or next((served[other] for other in consumers[key] if served.get(other)), [])
        if key in kernels and not own:
            kernels[key]["sources"] = list(served[key])
    profile.kernels = list(kernels.values())
    counters.add_caveats(profile)
    return profile


def read(source: Source) -> Profile:
    return add_graph(Profile("OpenVINO execution graph", "openvino"), source)
