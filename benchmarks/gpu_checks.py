"""Checks every GPU path on this machine's own hardware. What it lacks is named, and not counted as passed."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import harness

import nbprofile

_EFFORT = {"rounds": 2, "seconds": 2}
_DEVICES = nbprofile.devices()


def _usable(runtime, kind):
    return [row.device for row in _DEVICES.itertuples() if row.device.startswith(kind) and runtime in row.runtimes]


def _check(what, measured, holds):
    harness.report(what, measured, "see the script", bool(holds))


def _lacks(what):
    print(f"not run: it needs {what}")


def _against_the_cpu(model, runtime, device, **options):
    both = nbprofile.sweep(model, runtime=runtime, device=["CPU", device], **_EFFORT, **options)
    row = both.summary.iloc[1]
    _check(f"{runtime} on {device} runs", row["error"] or row["explanation"], not row["error"])
    if not row["error"]:
        _check("its outputs agree with the CPU's", f"{row['output_error']:.1e}", row["output_error"] < 0.02)
        share = both.runs[1].layers.query("device != 'CPU'")["time_ms"].sum() / row["latency_ms"]
        _check(
            "its layers on the GPU make up the latency",
            f"{share:.2f}",
            0.6 < share < (1.05 if runtime == "torch" else 1.5),
        )


def torch():
    if not _usable("torch", "cuda"):
        return _lacks("an NVIDIA GPU and a CUDA build of torch")
    _against_the_cpu("demo:resnet18", "torch", "cuda", batch=64)
    run = nbprofile.profile("demo:resnet18", mode="train", device="cuda", batch=64, precision="fp16", **_EFFORT)
    summary, gpu = run.summary, run.monitor.query("device == 'cuda:0'")
    _check("autocast computes in half precision", summary["precision"], summary["precision"] == "fp16")
    _check("launch times stand apart", run.layers["host_ms"].sum(), run.layers["host_ms"].gt(0).all())
    _check("backward outweighs forward", summary["backward_ms"], summary["backward_ms"] > summary["forward_ms"] > 0)
    _check("the monitor sees the GPU work", gpu["utilization"].max(), gpu["utilization"].max() > 0.3)
    watts = summary["energy_j"] / summary["latency_ms"] * 1e3
    _check(
        "energy fits the power readings", f"{watts:.0f} W", gpu["power_w"].min() <= watts <= 2 * gpu["power_w"].max()
    )
    timings = [sys.executable, Path(__file__).with_name("pytorch.py"), "--device", "cuda", "latency", "layers"]
    _check("latency and layer sums", "above", subprocess.run(timings).returncode == 0)
    total = nbprofile.rate("cuda").iloc[-1]
    _check("a rating", f"{total['score']:.0f}", total["score_low"] > 0)


def scripts():
    if not _usable("torch", "cuda"):
        return _lacks("an NVIDIA GPU and a CUDA build of torch")
    script = harness.WORK / "train.py"
    script.write_text(
        "import sys, time, torch\nnet = torch.nn.Sequential(torch.nn.Linear(2048, 2048)).to(sys.argv[1])\n"
        "for _ in range(30): net(torch.rand(512, 2048, device=sys.argv[1])).sum().backward(); time.sleep(0.05)"
    )
    used, unused = (nbprofile.profile(script, args=[device]) for device in ("cuda", "cpu"))
    backward = used.layers.query("layer == '0' and phase == 'backward'").iloc[0]
    _check(
        "capture gives kernels their layer",
        backward["kernel"],
        backward["device"] == "cuda:0" and backward["time_ms"] > 0,
    )
    told = ["gpu_unused" in set(run.advice["kind"]) for run in (used, unused)]
    _check("only the script that leaves the GPU idle is told so", told, told == [False, True])


def several_gpus():
    if len(_usable("torch", "cuda")) < 2:
        return _lacks("two NVIDIA GPUs")
    links = [{"NCCL_P2P_DISABLE": value} for value in "01"]
    both = nbprofile.sweep("demo:resnet50", mode="train", device="cuda:0,1", batch=32, env=links, **_EFFORT)
    for row in both.summary.itertuples():
        measured = (
            row.error or f"efficiency {row.scaling_efficiency:.2f}, {row.communication_ms:.1f} ms in communication"
        )
        _check(row.run, measured, 0.2 < row.scaling_efficiency < 1.1 and row.communication_ms > 0)


def other_runtimes():
    for runtime, kind in (("openvino", "GPU"), ("openvino", "NPU"), ("onnxruntime", "cuda")):
        for device in _usable(runtime, kind)[:1] or _lacks(f"{kind} under {runtime}") or ():
            _against_the_cpu("demo:resnet18", runtime, device, batch=8)
    if not _usable("tensorflow", "cuda") or not importlib.util.find_spec("keras"):
        return _lacks("cuda under tensorflow")
    export = "import keras, sys; keras.applications.ResNet50(weights=None).export(sys.argv[1])"
    subprocess.run([sys.executable, "-c", export, harness.WORK / "saved"], capture_output=True, check=True)
    _against_the_cpu(harness.WORK / "saved", "tensorflow", "cuda", batch=32)


if __name__ == "__main__":
    print(_DEVICES.to_string())
    if not any(row.runtimes for row in _DEVICES.itertuples() if row.device != "CPU"):
        sys.exit("This machine has no GPU that a runtime can use, so nothing was checked.")
    harness.main([torch, scripts, several_gpus, other_runtimes])
