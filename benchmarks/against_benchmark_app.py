"""Our latency, throughput and time to an answer, against OpenVINO's benchmark_app."""

import os
import random
import re
import statistics
import subprocess
import time

import harness

import nbprofile

PAIRS = int(os.environ.get("PAIRS", "12"))


def _peer(model, figure, *flags):
    # benchmark_app would turn an image input into 8 bits, and so measure another model.
    command = [harness.tool("benchmark_app"), "-m", model, "-ip", "f32", "-t", "1", *flags]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    value, unit = re.search(rf"{figure}:\s+([\d.]+) (\w+)", printed).groups()
    return float(value) / (1000 if unit == "us" else 1)


def _interleave(what, ours, theirs, target, holds):
    """Each pair is one run of ours and two of the peer, in random order."""
    ratios, floor, every = [], [], []
    for _ in range(PAIRS):
        results = {name: run() for name, run in random.sample([("ours", ours), ("a", theirs), ("b", theirs)], 3)}
        ratios.append(results["ours"] / statistics.geometric_mean([results["a"], results["b"]]))
        every.append(results)
        floor.append(results["a"] / results["b"])
    measured = (
        f"{harness.spread(ratios)}; last value {results['ours']:.3g}; peer against itself {harness.spread(floor)}"
    )
    # Noise only ever slows a run, so each side's best is steadier than its median on a shared machine.
    best = {name: (max if "throughput" in what else min)(each[name] for each in every) for name in results}
    measured += f"; best runs {best['ours'] / statistics.geometric_mean([best['a'], best['b']]):.3f}"
    measured += f", the peer's against itself {best['a'] / best['b']:.3f}"
    harness.report(what, measured, target, holds(statistics.median(ratios)))


def _latency(what, model, tolerance):
    _interleave(
        f"latency of {what}, ours over benchmark_app's",
        lambda: nbprofile.profile(model, rounds=1, seconds=1).summary["latency_ms"],
        lambda: _peer(model, "Median", "-hint", "latency", "-api", "sync"),
        f"within {tolerance:.0%}",
        lambda ratio: abs(ratio - 1) <= tolerance,
    )


def resnet_latency():
    _latency("ResNet-50", harness.demo("resnet50"), 0.03)


def small_latency():
    _latency("a small model", harness.convolutions(4, 22), 0.10)


def throughput():
    model = harness.demo("mobilenet")
    _interleave(
        "throughput of MobileNet, ours over benchmark_app's",
        lambda: nbprofile.profile(model, hint="throughput", rounds=1, seconds=1).summary["throughput"],
        lambda: _peer(model, "Throughput", "-hint", "throughput"),
        "at least 0.97",
        lambda ratio: ratio >= 0.97,
    )


def time_to_answer():
    model = harness.demo("resnet50")

    def wall_s(*command):
        started = time.perf_counter()
        subprocess.run(command, capture_output=True, check=True)
        return time.perf_counter() - started

    ours = [wall_s(harness.tool("nbprofile"), "run", model) for _ in range(2)]
    theirs = wall_s(harness.tool("benchmark_app"), "-m", model, "-pc")
    ours.append(wall_s(harness.tool("nbprofile"), "run", model))
    ratio = statistics.median(ours) / theirs
    measured = f"{ratio:.3f} ({', '.join(f'{seconds:.1f}' for seconds in ours)} s against {theirs:.1f} s)"
    harness.report("wall time for ResNet-50, ours over benchmark_app -pc", measured, "at most 0.2", ratio <= 0.2)


if __name__ == "__main__":
    harness.main([resnet_latency, small_latency, throughput, time_to_answer])
