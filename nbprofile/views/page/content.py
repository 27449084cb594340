"""What a result says, apart from where it is shown. The terminal, the notebook and the report render the same Page."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...analysis.compare.comparison import Compared
from ...analysis.compare.explanation import Side, precisions
from ...analysis.phrases import count, is_known, ms, number, percent
from ...analysis.summary import counted_ms, lacks_layers, trains
from ...worker.shared.json_types import JsonView
from ..code.deployment import winner
from ..data import OLD, ComparisonData, Data, RunData

_OUTPUT_IS_PRIVATE = 'What the script printed is private. In the store that measured it, it is `environment["output"]`.'


class Figure(NamedTuple):
    label: str
    value: str
    detail: str = ""


class Table(NamedTuple):
    title: str
    columns: list[str]
    # How many of the columns, from the left, hold text. The others hold numbers.
    text_columns: int
    rows: list[list[str]]
    footnote: str = ""
    # The report and the dashboard put one that can be sorted in its place.
    of_layers: bool = False


class Page(NamedTuple):
    title: str
    subtitle: str
    lead: list[str]
    figures: list[Figure]
    tables: list[Table]
    advice: list[str]


def _interval(summary: JsonView) -> str:
    if not is_known(summary.get("latency_low_ms")):
        return "no interval from one round" if summary.get("rounds") == 1 else ""
    return f"{number(summary['latency_low_ms'])} to {number(summary['latency_high_ms'])}"


def one_line(run: RunData) -> str:
    latency_ms, layers = run.summary["latency_ms"], count(len(run.record["kernels"]), "layer")
    figures = f"{ms(latency_ms)}, {layers}" if is_known(latency_ms) else f"{ms(counted_ms(run.record))} in {layers}"
    return f"<Run {run.id}: {run.name}, {figures}>"


def _setup(summary: JsonView, environment: JsonView) -> str:
    parts = [
        summary["machine"] not in (None, "local") and f"on {summary['machine']}",
        f"{summary['runtime'] or ''} {environment.get('runtime_version') or ''}".strip(),
        environment.get("device_name") or environment.get("cpu"),
        summary["precision"],
        summary["batch"] and f"batch {summary['batch']}",
        summary["threads"] and count(summary["threads"], "thread"),
        (summary["streams"] or 1) > 1 and count(summary["streams"], "stream"),
    ]
    return " · ".join(str(part) for part in parts if part)


def _figures(summary: JsonView) -> list[Figure]:
    interval, outside_ms = _interval(summary), summary["outside_layers_ms"]
    if outside_ms >= 0:
        outside = f"{ms(outside_ms)} outside layers"
    else:
        outside = "" if math.isnan(outside_ms) else f"{ms(-outside_ms)} over the latency: overlap, counters or noise"
    return [
        Figure("Latency", ms(summary["latency_ms"]), f"95%: {interval}" if " to " in interval else interval),
        Figure(
            "Throughput",
            f"{number(summary['throughput'])} /s",
            f"p90 {ms(summary['p90_ms'])}, p99 {ms(summary['p99_ms'])}",
        ),
        Figure("In layers", ms(summary["layers_ms"]), outside),
        Figure("Compile", ms(summary["compile_ms"]), f"first inference {ms(summary['first_inference_ms'])}"),
        Figure("Peak memory", f"{number(summary['peak_memory_mb'])} MB", "of the whole process"),
    ]


def _more_figures(summary: JsonView) -> list[Figure]:
    """Those that only some runs have."""
    phases = f"forward {ms(summary['forward_ms'])}, optimizer {ms(summary['optimizer_ms'])}"
    talking = f"{ms(summary['communication_ms'])} in communication" if is_known(summary["communication_ms"]) else ""
    figures = {
        "backward_ms": Figure("Backward", ms(summary["backward_ms"]), phases),
        "scaling_efficiency": Figure("Scaling efficiency", percent(summary["scaling_efficiency"]), talking),
        "energy_j": Figure("Energy", f"{number(summary['energy_j'])} J", "per call, of the whole device"),
        "accuracy": Figure("Accuracy", _share(summary["accuracy"]), f"top-5 {_share(summary['accuracy_top5'])}"),
    }
    return [figure for key, figure in figures.items() if is_known(summary[key])]


def _share(fraction: float) -> str:
    return f"{fraction:.1%}" if is_known(fraction) else "–"


def _script_figures(summary: JsonView) -> list[Figure]:
    figures = [
        Figure("Wall time", ms(summary["latency_ms"]), _interval(summary)),
        Figure("CPU time", ms(summary["cpu_time_ms"]), "of all its threads"),
        Figure("In layers", ms(summary["latency_ms"] - summary["outside_layers_ms"]), "over all calls"),
        Figure("Peak memory", f"{number(summary['peak_memory_mb'])} MB", "of its largest process"),
        Figure("In the queue", ms(summary["queue_ms"]), "not part of the wall time"),
    ]
    return [figure for figure in figures if not figure.value.startswith("–")]


def _imported_figures(summary: JsonView, imported: JsonView) -> list[Figure]:
    """Only what the file holds."""
    if "latency_ms" in imported:
        latency = f"the {'mean' if imported.get('is_mean') else 'median'} that the file states"
    else:
        latency = "with the profiler on"
    figures = [
        Figure("Latency", ms(summary["latency_ms"]), latency),
        Figure("Throughput", f"{number(summary['throughput'])} /s"),
        _figures(summary)[2],
        Figure("Compile", ms(summary["compile_ms"])),
        Figure("First inference", ms(summary["first_inference_ms"])),
    ]
    return [figure for figure in figures if not figure.value.startswith("–")]


def _fused(kernel: JsonView) -> str:
    """The other layers that a kernel covers, by the last parts of their paths."""
    others = [] if kernel["inserted"] else [name for name in kernel["sources"] if name != kernel["layer"]]
    # An imported run numbers the layers that share a name.
    others = [name for name in others if name.rpartition(" #")[0] not in (kernel["layer"], kernel["op"])]
    return ", ".join(name.rpartition("/")[2] or name for name in others)


def _layer_table(run: RunData, most: int | None) -> Table:
    kernels = sorted(run.record["kernels"], key=lambda kernel: -(kernel["time_ms"] or 0))
    total_ms = counted_ms(run.record) or math.nan
    details = {"device": "Device", "precision": "Precision"}
    details = {key: title for key, title in details.items() if most is None or len({k[key] for k in kernels}) > 1}
    columns = {
        "layer": "Layer",
        "op": "Op",
        **({"phase": "Phase"} if trains(run.record) else {}),
        **details,
        **({"kernel": "Kernel", "sources": "Fused with"} if most is None else {}),
    }

    def row(kernel: JsonView) -> list[str]:
        texts = [_fused(kernel) if key == "sources" else kernel.get(key) or "–" for key in columns]
        time_ms = kernel["time_ms"]
        rate = kernel["flops"] / time_ms / 1e6 if kernel.get("flops") and time_ms else None
        return [*texts, number(time_ms), percent(time_ms and time_ms / total_ms), number(rate)]

    rest = kernels[most:] if most else []
    footnote = f"{len(rest):,} more take {ms(sum(kernel['time_ms'] or 0 for kernel in rest))}." if rest else ""
    title = "Slowest layers" if rest else "Layers, slowest first"
    return Table(
        title,
        [*columns.values(), "ms", "Share", "GFLOP/s"],
        len(columns),
        list(map(row, kernels[:most])),
        footnote,
        True,
    )


def _imported_page(run: RunData, most: int | None) -> Page:
    summary, record = run.summary, run.record
    parts = [
        summary["model"],
        _setup(summary, record["environment"]),
        summary["device"],
        count(summary["iterations"], "call") if is_known(summary["iterations"]) else None,
        f"imported: {record['imported']['format']}",
    ]
    tables = [_layer_table(run, most)] if record["kernels"] else []
    advice = [found.message for found in run.advice]
    return Page(
        run.name, " · ".join(filter(None, parts)), [], _imported_figures(summary, record["imported"]), tables, advice
    )


def _run_page(run: RunData, most: int | None) -> Page:
    if "imported" in run.record:
        return _imported_page(run, most)
    summary = run.summary
    measured = f"{count(summary['iterations'], 'call')} in {count(summary['rounds'], 'round')}"
    if run.record.get("script"):
        calls: dict[str | None, int] = {}
        for kernel in run.record["kernels"]:
            calls.setdefault(kernel.get("model"), kernel.get("calls", 1))
        measured = ", ".join(
            [count(summary["rounds"], "round"), *(f"{count(n, 'call')} of {name}" for name, n in calls.items())]
        )
    subtitle = f"{_setup(summary, run.record['environment'])} · {measured} · run {run.id}"
    advice = [found.message for found in run.advice]
    if not run.record.get("script"):
        return Page(
            run.name, subtitle, [], _figures(summary) + _more_figures(summary), [_layer_table(run, most)], advice
        )
    tables = [_layer_table(run, most)] if run.record["kernels"] else []
    if "output" in run.record["environment"]:
        tables.insert(0, Table("Output", [], 0, [], _OUTPUT_IS_PRIVATE))
    return Page(run.name, subtitle, [], _script_figures(summary) + _more_figures(summary), tables, advice)


def _runs_table(compared: Compared) -> Table:
    measure = next(
        (key for key in ("accuracy", "agreement") if any(is_known(row.get(key)) for row in compared.rows)), None
    )

    def row(values: JsonView) -> list[str]:
        if values["verdict"] == "failed":
            return [values["run"], "failed", *["–"] * (4 + bool(measure))]
        has_interval = values["verdict"] != "baseline" and is_known(values["ratio_low"])
        ratio = f" ({values['ratio_low']:.2f} to {values['ratio_high']:.2f})" if has_interval else ""
        error = values["output_error"]
        return [
            values["run"],
            values["verdict"],
            number(values["latency_ms"]),
            f"{values['ratio']:.2f}{ratio}" if is_known(values["ratio"] * values["latency_ms"]) else "–",
            number(values["throughput"]),
            "–" if values["verdict"] == "baseline" or math.isnan(error) else f"{error:.1e}" if error else "0",
            *([_share(values[measure])] if measure else []),
        ]

    columns = [
        "Run",
        "Verdict",
        "Latency, ms",
        "Ratio (95%)",
        "Samples/s",
        "Output error",
        *([measure.title()] if measure else []),
    ]
    return Table("Runs", columns, 2, list(map(row, compared.rows)))


def by_difference(compared: Compared) -> list[int]:
    """The groups, from the one that differs most from the baseline."""
    deltas = np.nan_to_num([side.groups.delta_ms for side in compared.sides])
    times = np.nan_to_num(compared.sides[0].groups.time_ms)
    return [int(group) for group in np.lexsort((-times, -np.abs(deltas).max(axis=0)))]


def precision_changes(sides: Sequence[Side]) -> list[str]:
    """For each group, "fp32 → int8" or "fp32". Empty unless the runs differ in precision."""
    if len({side.summary["precision"] for side in sides} - {None}) < 2:
        return []
    return [
        " → ".join(dict.fromkeys(filter(None, group))) or "–" for group in zip(*map(precisions, sides), strict=True)
    ]


def _differences_table(compared: Compared, most: int | None) -> Table:
    # More runs than this do not fit beside each other.
    sides, alignment = compared.sides[: 4 if most else None], compared.alignment

    changes = precision_changes(sides)

    def cells(group: int) -> list[str]:
        texts = [alignment.names[group], alignment.ops[group], *([changes[group]] if changes else [])]
        for side in sides:
            found = side.groups
            known = found.present[group] or lacks_layers(side.record)
            texts.append(number(found.time_ms[group]) if known else "absent")
            if side is not sides[0]:
                delta = found.delta_ms[group]
                sign = "+" if delta > 0 else "−" if delta < 0 else ""
                texts.append(("({})" if found.within_noise[group] else "{}").format(f"{sign}{number(abs(delta))}"))
        return texts

    columns = ["Op type" if alignment.by_op else "Layer", "Op", *["Precision"] * bool(changes), sides[0].label]
    columns += [title for side in sides[1:] for title in (side.label, "Δ")]
    groups = by_difference(compared)
    notes = ["Times in ms; a difference in brackets is within noise."]
    notes += [f"{len(groups) - most:,} more groups differ less."] if most and len(groups) > most else []
    notes += [f"`layers` has all {len(compared.sides)} runs."] if len(compared.sides) > len(sides) else []
    return Table(
        "Largest differences", columns, 2 + bool(changes), list(map(cells, groups[:most])), " ".join(notes), True
    )


def _shared_advice(compared: Compared) -> list[str]:
    """Each message once, with the runs that it is about."""
    runs_of: dict[str, list[str]] = {}
    for label, advice in compared.findings:
        runs_of.setdefault(advice.message, []).extend([label] if label else [])
    everyone = len(compared.sides)
    return [f"{'; '.join(runs)}: {text}" if 0 < len(runs) < everyone else text for text, runs in runs_of.items()]


def _lead(rows: Sequence[JsonView]) -> list[str]:
    explained = [row for row in rows if row["explanation"]]
    if len(explained) > 3:
        explained.sort(key=lambda row: row["ratio"])
        explained = [explained[0], explained[-1]]
    failed = [f"{row['run']} failed: {row['error']}" for row in rows if row["error"]]
    return [row["explanation"] for row in explained] + failed


def _comparison_page(comparison: ComparisonData, most: int | None) -> Page:
    compared = comparison.compared
    base = compared.sides[0]
    models = list(dict.fromkeys(side.summary["model"] or "" for side in compared.sides))
    title = f"{models[0]}: " if len(models) == 1 and models[0] else ""
    title += (
        " against ".join(compared.labels[::-1]) if len(compared.labels) == 2 else count(len(compared.labels), "run")
    )
    subtitle = f"Baseline {base.label}: {_setup(base.summary, base.record['environment'])}"
    # Labels that the user chose need not name the machines.
    elsewhere = [entry["settings"]["machine"] for entry in comparison.entries]
    elsewhere = [name for name in dict.fromkeys(elsewhere) if name not in (None, "local", base.summary["machine"])]
    subtitle += f" · compared with {', '.join(elsewhere)}" if elsewhere else ""
    has_layers = not lacks_layers(base.record) and sum(not lacks_layers(side.record) for side in compared.sides) > 1
    tables = [
        _runs_table(compared),
        *([_differences_table(compared, most)] if has_layers and compared.alignment.names else []),
    ]
    lead = _lead(compared.rows)
    if comparison.tuning:
        lead = [winner(comparison)[0], *_lead([row for row in compared.rows if row["error"]])]
    return Page(title, subtitle, lead, [], tables, _shared_advice(compared)[: most and 2 * most])


def page(result: Data, most_rows: int | None) -> Page:
    """With no limit on the rows, every detail is given."""
    shown = OLD(result).shown
    return _run_page(shown, most_rows) if isinstance(shown, RunData) else _comparison_page(shown, most_rows)
