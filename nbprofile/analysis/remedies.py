"""The options that follow a piece of advice, and what trying them has shown."""

from collections.abc import Callable, Sequence
from typing import Any

from ..record.fileformat import Record
from ..record.options import with_batch
from .operations import layer_name
from .phrases import count, is_known, ms

Json = dict[str, Any]

_LARGER_BATCH = 8


def _cut_before(record: Record, layers: Sequence[str]) -> Json | None:
    """Only where those layers end the model, as a detector's box filtering does."""
    nodes = record["graph"]["nodes"]
    stray = {name for kernel in record["kernels"] if kernel["layer"] in layers for name in kernel["sources"]}
    own = [node for node in nodes if layer_name(node) in stray]
    written = {name for node in own for name in node["outputs"]}
    if any(written.intersection(node["inputs"]) for node in nodes if layer_name(node) not in stray):
        return None
    read = {name for node in own for name in node["inputs"]} - written
    ends = [node["name"] for node in nodes if read.intersection(node["outputs"])]
    return {"cut_at": ends, "labels": None} if ends else None


def _other_kernels(record: Record, layers: Sequence[str]) -> Json | None:
    reference = record.get("reference") or ""
    is_onnx = reference.lower().endswith(".onnx") or (reference.startswith("demo:") and reference != "demo:detector")
    if record["settings"]["precision"] in ("fp16", "bf16"):
        return {"precision": "fp32"}
    plain = record["options"]["device"] == "CPU" and not {"config", "extensions"} & set(record["options"])
    return {"runtime": "onnxruntime"} if is_onnx and plain else None


def _larger_batch(record: Record, layers: Sequence[str]) -> Json | None:
    options = record["options"]
    old = options.get("batch", record["settings"]["batch"])
    # Arrays may hold whole inputs, with the batch built in.
    if options.get("data", "").endswith((".npy", ".npz")):
        return None
    shapes = options.get("shapes") and with_batch(options["shapes"], _LARGER_BATCH * old, old)
    return {"shapes": shapes, "batch": _LARGER_BATCH * old}


_CHANGES: dict[str, Callable[[Record, Sequence[str]], Json | None]] = {
    "cpu_fallback": _cut_before,
    "reference_kernel": _other_kernels,
    "small_model": _larger_batch,
}


def options_for(record: Record, kind: str, layers: Sequence[str]) -> Json | None:
    """All that `profile` needs besides the model: the run's own options, with the change."""
    measured = not record.get("script") and "imported" not in record
    change = _CHANGES[kind](record, layers) if measured and kind in _CHANGES else None
    return change and {name: value for name, value in {**record["options"], **change}.items() if value is not None}


def outcome(rows: Sequence[Json], estimate_ms: float) -> str:
    """The measured gain beside the estimate, from the summary of a run and of its variant that follows the advice."""
    before, after = rows
    for failed in filter(None, (row["error"] for row in rows)):
        return f"It failed: {failed}"
    estimate = f" The estimate was up to {ms(estimate_ms)}." if is_known(estimate_ms) else ""
    if after["batch"] != before["batch"]:
        # For as many samples as the run had in a call.
        gain_ms = before["latency_ms"] - after["latency_ms"] * before["batch"] / after["batch"]
        factor = after["throughput"] / before["throughput"]
        how = f"per {count(before['batch'], 'sample')}, at {factor:.2f}× the throughput"
    else:
        gain_ms = before["latency_ms"] - after["latency_ms"]
        ratio = f"{after['ratio']:.2f}, from {after['ratio_low']:.2f} to {after['ratio_high']:.2f}"
        how = f"per call ({after['verdict']}: ratio {ratio})"
    return f"Measured: it {'saves' if gain_ms >= 0 else 'costs'} {ms(abs(gain_ms))} {how}.{estimate}"
