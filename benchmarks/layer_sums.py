"""How much of the latency the layers account for."""

import statistics

import harness

import nbprofile


def layer_sums():
    for name in ("resnet18", "resnet50", "transformer"):
        summaries = [nbprofile.profile(f"demo:{name}").summary for _ in range(3)]
        ratios = [summary["layers_ms"] / summary["latency_ms"] for summary in summaries]
        ratio, each = statistics.median(ratios), ", ".join(f"{ratio:.3f}" for ratio in ratios)
        harness.report(
            f"layers_ms over latency_ms, {name}", f"{ratio:.3f} ({each})", "within 10%", abs(ratio - 1) <= 0.1
        )


if __name__ == "__main__":
    harness.main([layer_sums])
