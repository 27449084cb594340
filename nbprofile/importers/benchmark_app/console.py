"""What benchmark_app and OpenVINO's samples print, with the counters of -pc or -pcsort."""

import re
from collections.abc import Sequence

from .. import cells
from ..profile import Profile
from ..source import Source, Unreadable, cut_short, several
from .counters import STATUS, Request, Row, add_counters

_TIME = r"(\d+:\d\d:\d\d(?:\.\d+)?|\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
# Fields run together where one fills its column, and their order has changed.
_STATUS = re.compile(r"(?:Status\.)?(EXECUTED|NOT_RUN|OPTIMIZED_OUT)\s*layerType: ?")
_NEXT_LABEL = r"\s*(?:execType:|realTime|cpu:|cpuTime|proportion:|$)"
_OP = re.compile(rf"(.{{0,200}}?){_NEXT_LABEL}")
_KERNEL = re.compile(rf"execType: ?(.{{0,200}}?){_NEXT_LABEL}")
_REAL = re.compile(rf"realTime( \(ms\))?:\s*{_TIME}")
_CPU = re.compile(rf"cpu(?:Time)?( \(ms\))?:\s*{_TIME}")
_TOTAL = re.compile(rf"Total time:\s*{_TIME}\s*(milliseconds|ms|microseconds|seconds)")
# The Python samples print columns under one line of titles, whose typo marks them.
COLUMNS = re.compile(r"name\s+layer_type\s+exe[tc]_type\s+status\s+real_time, us")
_IN_COLUMNS = re.compile(r"(.+?)\s{2,}(\S*)\s+(\S.*?|)\s*(EXECUTED|NOT_RUN|OPTIMIZED_OUT)\s+(\d+)\s*")
_CROWDED_COLUMNS = re.compile(r"(.+?)\s(\S+)\s+(\S+)\s+(EXECUTED|NOT_RUN|OPTIMIZED_OUT)\s+(\d+)\s*")
_NAME_WIDTH = 70
_BENCHMARK_APP = re.compile(r"\[Step +\d+/\d+\]|-th infer request")
_LEFT_OUT = re.compile(r"\W*(\.\.\.|…)\W*")
_FIGURE = r"\s*(\d+(?:\.\d+)?) ?(ms|us|FPS|iterations)"


def _ms(text: str, in_ms: object, number: int) -> float:
    if ":" in text:
        hours, minutes, seconds = map(float, text.split(":"))
        return 1e3 * (3600 * hours + 60 * minutes + seconds)
    value = cells.amount(text.replace(",", "."), f"line {number}")
    # Counters are whole microseconds, so a fraction is milliseconds whatever its label, as in 2022.3.
    return value if in_ms or not text.isdigit() else value / 1e3


def _row(line: str, prefix: re.Pattern[str], number: int, in_ms: bool) -> Row:
    status = _STATUS.search(line)
    rest = line[status.end() :] if status else ""
    op, kernel, real, cpu = _OP.match(rest), _KERNEL.search(rest), _REAL.search(rest), _CPU.search(rest)
    if not (status and op and real and cpu):
        raise Unreadable(f"has a damaged or cut row at line {number}. Copy or write it again, whole.")
    times = (_ms(found[2], found[1] or in_ms, number) for found in (real, cpu))
    # Early versions put a colon after the name.
    name = cells.without(prefix, line[: status.start()]).strip().removesuffix(":")
    return Row(name, status[1] == "EXECUTED", op[1].strip(), kernel[1].strip() if kernel else "", *times)


def _row_in_columns(line: str, prefix: re.Pattern[str], number: int) -> Row:
    text = cells.without(prefix, line)
    # A name that fills its column has one space after it.
    found = (None if " " not in text[:_NAME_WIDTH] else _IN_COLUMNS.fullmatch(text)) or _CROWDED_COLUMNS.fullmatch(text)
    if not found:
        raise Unreadable(f"has a damaged or cut row at line {number}. Copy or write it again, whole.")
    name, op, kernel, status, time = found.groups()
    return Row(name, status == "EXECUTED", op, kernel, _ms(time, False, number), None)


def _rows(lines: Sequence[tuple[int, str]], before: str) -> list[Row]:
    """The rows of one table. `before` is what a logger put before another line of the table."""
    # A stream prints 2.0 as 2.
    in_ms = any(found and "." in found[2] for found in (_REAL.search(text) for _, text in lines))
    return [_row(text, cells.prefix_like(before), at, in_ms) for at, text in lines]


def _requests(lines: Sequence[str], needs_total: bool) -> list[Request]:
    requests: list[Request] = []
    waiting: list[tuple[int, str]] = []
    for number, line in enumerate(lines, 1):
        if "layerType:" in line or _REAL.search(line):
            waiting.append((number, line))
        elif waiting and (total := _TOTAL.search(line)):
            total_ms = _ms(total[1], total[2] != "microseconds", number)
            total_ms *= 1e3 if total[2] == "seconds" and ":" not in total[1] else 1
            requests.append(Request(_rows(waiting, line[: total.start()]), total_ms))
            waiting = []
    if waiting and (needs_total or requests):
        raise cut_short(f'the counters from line {waiting[0][0]} on have no "Total time"')
    return [Request(_rows(waiting, ""), None)] if waiting else requests


def _requests_in_columns(lines: Sequence[str]) -> list[Request]:
    requests: list[Request] = []
    for number, line in enumerate(lines, 1):
        if titles := COLUMNS.search(line):
            prefix = cells.prefix_like(line[: titles.start()])
            requests.append(Request([], None))
        elif requests and re.search(r"\s(EXECUTED|NOT_RUN|OPTIMIZED_OUT)\b", line):
            requests[-1].rows.append(_row_in_columns(line, prefix, number))
    return requests


def _check_unsummed(profile: Profile, rows: Sequence[Row], lines: Sequence[str]) -> None:
    """Check that rows without a total are one whole table, as far as they show it themselves."""
    whole_names = [(row.name, row.op) for row in rows if not row.name.endswith("...")]
    if len(set(whole_names)) < len(whole_names):
        raise several("a layer stands in more than one table")
    places = [at for at, line in enumerate(lines) if STATUS.search(line)]
    if any(map(_LEFT_OUT.fullmatch, lines[max(0, places[0] - 1) : places[-1] + 2])):
        profile.notes["incomplete_profile"] = 'Rows were left out where it says "...", so the layers\' sum is too low.'
    else:
        profile.notes["no_total"] = "The table prints no total to check it by. If it is an excerpt, layers are missing."


def _figure(text: str, label: str) -> float | None:
    found = re.search(rf"(?:{label}){_FIGURE}", text)
    return found and float(found[1]) / (1e3 if found[2] == "us" else 1)


def _word(text: str, *patterns: str) -> str | None:
    return next((found[1] for pattern in patterns if (found := re.search(pattern, text))), None)


def _count(text: str, *patterns: str) -> int | None:
    return int(_word(text, *patterns) or 0) or None


def _described(text: str) -> Profile:
    profile = Profile("benchmark_app log", "openvino")
    used = re.findall(r"[A-Z]+(?:\.\d+)?", _word(text, r"(?:Execution Devices|EXECUTION_DEVICES):(.*)") or "")
    profile.settings = {
        "device": used[0].removesuffix(".0") if len(used) == 1 else None,
        "batch": _count(text, r"(?:Model|Network) batch size(?: was changed to)?: (\d{1,9})"),
        "streams": _count(text, r"NUM_STREAMS[: ,]+(\d{1,9})", r"using (\d{1,9}) streams"),
        "threads": _count(text, r"INFERENCE_NUM_THREADS[: ,]+(\d{1,9})"),
    }
    profile.environment = {
        "runtime_version": _word(text, r"Build \.+ (20\d\d\.\d\S*)"),
        "device_name": (_word(text, r"Full device name: (.*)") or "").strip(),
        "requests": _count(text, r"(\d{1,9}) inference requests"),
    }
    if "Start inference synchronously" in text:
        profile.environment["requests"] = 1
    # The figures of each group of shapes follow those of the whole.
    overall = text.partition("Latency for each data shape group")[0]
    median = _figure(overall, r"\bMedian:|\bLatency:")
    mean = _figure(overall, r"\bAverage:|\bAVG:|Average running time of one iteration:")
    profile.stated = {
        "latency_ms": median or mean,
        "is_mean": bool(mean and not median),
        "throughput": _figure(text, "Throughput:"),
        "iterations": int(_figure(text, "Count:") or 0),
        "compile_ms": _figure(text, "Compile model took|Load network took"),
        "first_inference_ms": _figure(text, "First inference took"),
    }
    return profile


def read(source: Source) -> Profile:
    text = source.text
    lines = cells.lines(text)
    marks = (r"\[Step +1/", r"Throughput: +\d", r"for 0-th infer request")
    benchmarks = max(len(re.findall(mark, text)) for mark in marks)
    requests = _requests(lines, needs_total=bool(_BENCHMARK_APP.search(text))) or _requests_in_columns(lines)
    profile = _described(text)
    if len(requests) > max(1, text.count("-th infer request")):
        benchmarks = max(benchmarks, len(requests))
    if benchmarks > 1:
        raise several(f"{benchmarks} runs, or tables of counters")
    if requests and requests[0].rows and requests[0].total_ms is None:
        _check_unsummed(profile, requests[0].rows, lines)
    if requests:
        return add_counters(profile, requests)
    if not profile.stated["throughput"]:
        raise cut_short("the benchmark did not reach its results")
    profile.notes["no_layers"] = "The log has no layers. Run benchmark_app with -pc."
    return profile
