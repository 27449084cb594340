"""Translates benchmark_app's flags into those of `nbprofile run`."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ..user.errors import Error

_SAME = {
    "-niter": "--iterations",
    "-nthreads": "--threads",
    "-nireq": "--requests",
    "-i": "--data",
    "-shape": "--shapes",
    "-data_shape": "--shapes",
    "-nstreams": "--streams",
    "-infer_precision": "--precision",
    "-hint": "--hint",
}
_WITH_VALUES = ("-m", *_SAME, "-api", "-load_config")
FLAGS = (*_WITH_VALUES, "-pc")
_LONG = {
    "--path_to_model": "-m",
    "--target_device": "-d",
    "--batch_size": "-b",
    "--time": "-t",
    "--number_iterations": "-niter",
    "--perf_hint": "-hint",
    "--number_streams": "-nstreams",
    "--number_threads": "-nthreads",
    "--number_infer_requests": "-nireq",
    "--api_type": "-api",
    "--paths_to_input": "-i",
    "--perf_counts": "-pc",
}
_PRECISION = "Inputs and outputs keep the model's own types. `--precision` sets what it computes in."
_REPORT = "Pass `-o report.html`, `-o layers.csv` or `--json`."
# What to do instead of each other flag.
_INSTEAD = {
    **dict.fromkeys(("-l", "-extensions"), "Pass `--extensions LIBRARY`."),
    **dict.fromkeys(("-c", "--path_to_cldnn_config"), "Pass `--config CONFIG_FILE=FILE --files FILE`."),
    **dict.fromkeys(
        ("-ip", "-op", "-iop", "--input_precision", "--output_precision", "--input_output_precision"), _PRECISION
    ),
    **dict.fromkeys(("-report_type", "-report_folder", "-json_stats", "-dump_config", "-exec_graph_path"), _REPORT),
    **dict.fromkeys(("-pcsort", "--perf_counts_sort"), "Layers are always timed, and shown slowest first."),
    **dict.fromkeys(("-cdir", "-cache_dir"), "Pass `--config CACHE_DIR=FOLDER`."),
    **dict.fromkeys(
        ("-lfile", "-load_from_file"), "Models are always read and then compiled; `compile_ms` is the second."
    ),
    **dict.fromkeys(("-mean_values", "-imean"), "Pass `--preprocess mean=R,G,B`."),
    **dict.fromkeys(("-scale_values", "-iscale"), "Pass `--preprocess scale=R,G,B`."),
    "-layout": "The layout of images is detected, or set by `--preprocess layout=nchw`.",
    **dict.fromkeys(("-pin", "--infer_threads_pinning"), "Pass `--config ENABLE_CPU_PINNING=YES`."),
    "-latency_percentile": "The summary has the median, `p90_ms` and `p99_ms`, and `samples` has every call.",
    "-pcseq": "Repeat `--shapes` to compare several.",
    "-inference_only": "Inputs are always bound before the timing starts.",
    "-use_device_mem": "There is none: latency always includes copying to and from a GPU.",
    "-no_warmup": "There is none: the summary has `first_inference_ms` apart.",
    **dict.fromkeys(("-max_irate", "--maximum_inference_rate"), "There is none: calls follow each other at once."),
    **dict.fromkeys(("-progress", "-stream_output"), "Progress is always shown."),
}


def _last(words: Sequence[str], *flags: str) -> str | None:
    return next((words[at + 1] for at in reversed(range(len(words) - 1)) if words[at] in flags), None)


def _for_device(flag: str, value: str, device: str) -> str:
    """The device's own value, where one is given per device as in CPU:2,GPU:4."""
    if ":" not in value:
        return value
    pairs = {name.upper(): own for name, _, own in (part.partition(":") for part in value.split(","))}
    if device not in pairs and len(set(pairs.values())) == 1 and ":" in device:
        return pairs.popitem()[1]
    if device not in pairs:
        raise Error(
            f"{flag} {value} has no value for the device {device}. Pass one value, which holds for all devices."
        )
    return pairs[device]


def _config(path: str, device: str) -> list[str]:
    try:
        content = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or "it is not JSON"
        raise Error(f'Cannot read {path}: {cause}. Pass a file such as {{"CPU": {{"NUM_STREAMS": "2"}}}}.') from None
    own = content.get(device, content.get(re.split("[:.]", device)[0])) if isinstance(content, dict) else None
    if not isinstance(own, dict):
        raise Error(f'{path} has no settings for {device}. Write them as {{"{device}": {{"KEY": "VALUE"}}}}.')
    words = []
    for key, value in own.items():
        if isinstance(value, dict | list):
            raise Error(f'{key} in {path} is nested. Give it as one text, such as "{{CPU:{{NUM_STREAMS:2}}}}".')
        # -dump_config writes this one, and we set it ourselves.
        if key != "PERF_COUNT":
            words += ["--config", f"{key}={('YES' if value else 'NO') if isinstance(value, bool) else value}"]
    return words


def _hint(value: str) -> list[str]:
    if value.lower() in ("ctput", "cumulative_throughput"):
        return ["--config", "PERFORMANCE_HINT=CUMULATIVE_THROUGHPUT"]
    return [] if value.lower() == "none" else ["--hint", "throughput" if value.lower() == "tput" else value]


def _api(value: str, words: Sequence[str], device: str) -> list[str]:
    if value not in ("sync", "async"):
        raise Error(f'-api cannot be "{value}". Pass sync or async.')
    if value == "sync":
        return ["--requests", "1"]
    loaded = " ".join(_config(path, device)) if (path := _last(words, "-load_config")) else ""
    chosen = {"-hint", "--hint", "-nstreams", "--streams"}.intersection(words) or re.search(
        "PERFORMANCE_HINT=|NUM_STREAMS=", loaded
    )
    return [] if chosen else ["--hint", "throughput"]


def _values(flag: str, value: str, words: Sequence[str]) -> list[str]:
    device = (_last(words, "-d", "--device") or "CPU").upper()
    special: dict[str, Callable[[], list[str]]] = {
        "-m": lambda: [value],
        "-hint": lambda: _hint(value),
        "-api": lambda: _api(value, words, device),
        "-load_config": lambda: _config(value, device),
    }
    if flag in special:
        return special[flag]()
    # -shape may leave dimensions open, which -data_shape then fills. One call at a time needs one request.
    if (flag == "-shape" and "-data_shape" in words) or (flag == "-nireq" and _last(words, "-api") == "sync"):
        return []
    if flag == "-data_shape":
        given = (re.findall(r"([^\[\],][^\[\]]*)(\[[^\]]*\])", text) for text in (_last(words, "-shape") or "", value))
        fixed, filled = map(dict, given)
        value += "".join(f",{name}{dims}" for name, dims in fixed.items() if filled and name not in filled)
    if flag in ("-shape", "-data_shape") and "][" in value:
        raise Error(f"{flag} has several shapes for one input. Repeat `--shapes` instead, to compare them.")
    return [_SAME[flag], _for_device(flag, value, device) if flag in ("-nstreams", "-infer_precision") else value]


def translate(given: Sequence[str]) -> list[str]:
    known, words = {*FLAGS, *_INSTEAD}, []
    for word in given:
        name, equals, value = word.partition("=")
        # benchmark_app takes most of its flags with one dash or two.
        flag = _LONG.get(name) or (
            name[1:] if name.startswith("--") and name[1:] in known - {"-hint", "-extensions"} else name
        )
        words += [flag, *[value] * bool(equals)] if flag in known or flag != name else [word]
    translated, waiting = [], list(words)
    while waiting:
        word = waiting.pop(0)
        if word in _INSTEAD:
            raise Error(f"{word} is benchmark_app's. {_INSTEAD[word]}")
        if word in _WITH_VALUES and not waiting:
            raise Error(f"{word} needs a value. See `nbprofile run --help`.")
        if word == "-i" and waiting[1:] and Path(waiting[1]).suffix == Path(waiting[0]).suffix != "":
            raise Error("-i takes one file or folder here. Put the files in a folder, and pass that.")
        if word == "-pc":
            # Layers are always timed.
            del waiting[: bool(waiting) and waiting[0].lower() in ("true", "false")]
        else:
            translated += _values(word, waiting.pop(0), words) if word in _WITH_VALUES else [word]
    return translated
