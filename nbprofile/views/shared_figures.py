"""Figures that look the same for one run and for several."""

from collections.abc import Sequence

import plotly.graph_objects as go

from ..analysis.phrases import ms, number
from ..record.fileformat import Record
from .style import HOVER, colour, figure, plain

_MOST_POINTS = 500


def _shows_peak(kernel: Record, slowest: Record, peaks: Record) -> bool:
    return bool(kernel["precision"] == peaks["precision"] and kernel["time_ms"] > max(0.05, slowest["time_ms"] / 10))


def roofline(runs: Sequence[tuple[str, Record]]) -> go.Figure:
    """Each layer's speed against its arithmetic per byte, under the limits that its device was measured to have."""
    drawn = figure("Roofline: layers far below their roof have room to improve", "FLOP per byte", "GFLOP/s", height=460)
    unmeasured = []
    for position, (label, record) in enumerate(runs):
        kernels = [
            kernel for kernel in record["kernels"] if kernel.get("flops") and kernel.get("bytes") and kernel["time_ms"]
        ]
        kernels = sorted(kernels, key=lambda kernel: -kernel["time_ms"])[:_MOST_POINTS]
        intensities = [kernel["flops"] / kernel["bytes"] for kernel in kernels]
        common = {"legendgroup": str(position), "hovertemplate": HOVER}
        rates = [kernel["flops"] / kernel["time_ms"] / 1e6 for kernel in kernels]
        drawn.add_scatter(
            x=intensities,
            y=rates,
            mode="markers",
            name=plain(label),
            marker={
                "color": colour(position),
                "opacity": 0.65,
                "size": [5 + 15 * (kernel["time_ms"] / kernels[0]["time_ms"]) ** 0.5 for kernel in kernels],
            },
            hovertext=[
                f"<b>{plain(kernel['layer'])}</b><br>{number(rate)} GFLOP/s<br>{ms(kernel['time_ms'])}"
                for kernel, rate in zip(kernels, rates, strict=True)
            ],
            **common,
        )
        peaks = record["environment"].get("peaks")
        if not peaks:
            unmeasured.append(label)
            continue
        compute, memory = peaks["gflops_per_s"], peaks["gb_per_s"]
        # A probe can have an unlucky moment, and a large layer that beats it has measured the device too.
        compute = max(
            [compute, *(rate for k, rate in zip(kernels, rates, strict=True) if _shows_peak(k, kernels[0], peaks))]
        )
        ridge = compute / memory
        span = [min([ridge, *intensities]) / 2, ridge, max([ridge, *intensities]) * 2]
        roof = f"{number(compute)} GFLOP/s in {plain(str(peaks['precision']))}, {number(memory)} GB/s"
        drawn.add_scatter(
            x=span,
            y=[min(compute, memory * intensity) for intensity in span],
            mode="lines",
            name=f"roof: {roof}",
            line={"color": colour(position), "width": 1.5},
            hovertext=[roof] * 3,
            **common,
        )
    if unmeasured:
        text = f"No peaks were measured for {plain(', '.join(unmeasured))}."
        drawn.add_annotation(text=text, xref="paper", yref="paper", x=1, y=0, showarrow=False)
    return (
        drawn.update_xaxes(type="log", dtick=1)
        .update_yaxes(type="log", dtick=1)
        .update_layout(showlegend=True, legend={"orientation": "h", "y": -0.2})
    )
