"""benchmark_report.csv and .json: the command line, the settings and the results."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from .. import cells
from ..profile import Profile
from ..source import Source, Unreadable, several

_SEPARATOR = re.compile(r'(?:topology|target device|batch size|throughput)"? *([;,\t|])')
# Python's labels, C++'s labels and C++'s JSON keys, old and new, in lower case and without punctuation.
_LABELS = {
    "median": "latencyms|medianlatencyms|latencymedian",
    "mean": "avglatency|averagelatencyms|latencyavg",
    "percentile": "percentileboundary|latencypercentile",
    "throughput": "throughput",
    "iterations": "totalnumberofiterations|iterationsnum",
    "compile_ms": "(compilemodel|loadnetwork|loadmodel)time(ms)?",
    "first_inference_ms": "firstinferencetime(ms)?",
    "batch": "batchsize",
    "requests": "numberofparallelinferrequests|nireq",
    "streams": r"numberof\w+streams|\w+streamsnum",
    "threads": "nthreads|numberthreads",
}


def _labelled(pairs: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """The first value of each label: the results of each group of shapes follow those of the whole."""
    values: dict[str, str] = {}
    for label, value in pairs:
        values.setdefault(re.sub(r"[\W_]", "", label.lower()), str(value).strip())
    return values


def _profile(values: dict[str, str]) -> Profile:
    texts = {
        key: text
        for key, labels in _LABELS.items()
        for label, text in values.items()
        if re.fullmatch(labels, label) and text[:1].isdigit()
    }
    if "throughput" not in texts:
        raise Unreadable("has no throughput: it is cut short, or the benchmark failed. Run benchmark_app again.")
    mark = cells.decimal_mark(texts.values())
    found = {key: cells.amount(text, key, mark) for key, text in texts.items()}
    median = found.get("median") if found.get("percentile", 50) == 50 else None
    model = values.get("m") or values.get("pathtomodel")
    profile = Profile("benchmark_app report", "openvino")
    profile.settings = {
        "model": re.split(r"[/\\]", model)[-1] if model else values.get("topology"),
        "device": values.get("targetdevice"),
        **{key: int(found.get(key, 0)) for key in ("batch", "streams", "threads")},
    }
    profile.environment = {"requests": int(found.get("requests", 0)), "report_type": values.get("reporttype")}
    profile.stated = {
        "latency_ms": median or found.get("mean"),
        "is_mean": not median and "mean" in found,
        "iterations": int(found.get("iterations", 0)),
        **{key: found.get(key) for key in ("throughput", "compile_ms", "first_inference_ms")},
    }
    profile.notes["no_layers"] = (
        "The report has no layers. Run benchmark_app with -report_type average_counters, and pass the report's folder."
    )
    return profile


def read_csv(source: Source) -> Profile:
    if source.text.count("Execution results") > 1:
        raise several("one report after another")
    separator = _SEPARATOR.search(source.text)
    rows = [cells.split(line, separator[1] if separator else ";") for line in cells.lines(source.text)]
    filled = ([cell for cell in row if cell.strip()] for row in rows)
    return _profile(_labelled((row[0], row[1]) for row in filled if len(row) > 1))


def read_json(source: Source) -> Profile:
    sections = msgspec.convert(source.document(), dict[str, Any])
    # C++ uses one key for the iterations that were asked for and for those that ran.
    order = ("execution_results", "configuration_setup", "cmd_options")
    parts = [msgspec.convert(sections.get(name) or {}, dict[str, Any]) for name in order]
    return _profile(_labelled(pair for part in parts for pair in part.items()))
