"""How much of each run's layer time is matched, beside a plain join on the runtimes' own names.

`gpu` needs a GPU: run it under tests/support/softgpu/with-softgpu. `minilm` downloads two files.
"""

from pathlib import Path

import harness
import onnx

import nbprofile

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model"
RUNTIMES = ["openvino", "onnxruntime"]


def _report(what, least_groups, model, **options):
    comparison = nbprofile.sweep(model, rounds=1, seconds=0.1, **options)
    layers, tables = comparison.layers, [run.layers for run in comparison.runs]
    assert len(tables) == 2, comparison.summary["error"].tolist()
    totals = layers.groupby("run")["time_ms"].sum()
    matched = (layers[layers["matched"]].groupby("run")["time_ms"].sum() / totals).min()
    groups = layers[layers["matched"]]["group"].nunique()
    largest = (layers.groupby("run")["time_ms"].max() / totals).max()
    shared = set(tables[0]["runtime_name"]) & set(tables[1]["runtime_name"])
    joined = min(table[table["runtime_name"].isin(shared)]["share"].sum() for table in tables)
    measured = f"{matched:.1%} in {groups} groups, the largest {largest:.0%} of the time; a name join {joined:.1%}"
    harness.report(what, measured, f"95% in {least_groups} groups", matched >= 0.95 and groups >= least_groups)


def convolutional():
    _report("demo:resnet50, both runtimes", 50, "demo:resnet50", runtime=RUNTIMES)
    for name, least in (("resnet50", 50), ("squeezenet", 20), ("shufflenet", 40)):
        _report(f"onnx's light_{name}, both runtimes", least, LIGHT / f"light_{name}.onnx", runtime=RUNTIMES)


def minilm():
    _report("MiniLM, both runtimes", 36, f"{MINILM}.onnx", runtime=RUNTIMES)
    for runtime in RUNTIMES:
        _report(
            f"MiniLM against its INT8 file, {runtime}",
            36,
            [f"{MINILM}.onnx", f"{MINILM}_quantized.onnx"],
            runtime=runtime,
        )


def gpu():
    _report("demo:detector, CPU against GPU", 5, "demo:detector", device=["CPU", "GPU"])


if __name__ == "__main__":
    harness.main([convolutional, minilm, gpu])
