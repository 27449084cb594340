"""Tells a profile's format from its content. A format is a module and a line in a table."""

import re
from collections.abc import Callable
from pathlib import Path

from ..storage.fileformat import Record, collection_paused
from ..user.errors import Error
from . import benchmark_model, onnxruntime, pytorch, timeline, trtexec
from .benchmark_app import console, execution_graph, folder, json_counters, statistics, table
from .profile import Profile, as_record
from .source import Source, Unreadable, opened

Reader = Callable[[Source], Profile]

# These are known by their first megabyte, so that a trace is never held whole.
_BY_HEAD: tuple[tuple[str, Reader], ...] = (
    (r'"cat"\s*:\s*"(Session|Node)"', onnxruntime.read),
    (r'"cat"\s*:\s*"Op"|"name"\s*:\s*"Allocators"', timeline.read),
    (r'"cat"\s*:\s*"(cpu_op|Operator|user_annotation|python_function|[kK]ernel|cuda_runtime)"', pytorch.read),
    (r'"pid"\s*:\s*"CPU functions"|"name"\s*:\s*"PyTorch Profiler', pytorch.read),
    (r'"averageMs"\s*:', trtexec.read),
    (r'"(avg|detailed)_performance"\s*:', json_counters.read),
    (r'"(cmd_options|configuration_setup|execution_results)"\s*:', statistics.read_json),
    (r"\sexecTimeMcs\s*=", execution_graph.read),
)
# A log may hold any amount of other text first.
_BY_TEXT: tuple[tuple[str, Reader], ...] = (
    (table.HEADER.pattern, table.read),
    (rf"layerType: |\[Step +\d+/\d+\] (Measuring perf|Dumping stat)|{console.COLUMNS.pattern}", console.read),
    (r"= Run Order =|Inference timings in us|Average inference timings in us", benchmark_model.read),
    (r"(?i:Configuration setup\W*\n|total number of iterations)", statistics.read_csv),
)
_MEASURE = "To measure a model, use `profile` or `nbprofile run`."
_REFUSED = (
    (r"\A\s*\Z", "is empty. Copy it again; ONNX Runtime writes its profile only at `end_profiling()`."),
    (
        r'"exported_by"\s*:\s*"nbprofile',
        "is a trace that nbprofile wrote for viewers. Open the run, or its .nbprofile.",
    ),
    (r"\Aversion https://git-lfs", "is a Git LFS pointer, not the profile. Run `git lfs pull` in its repository."),
    (r"\APK\x03\x04", "is a zip archive or a workbook. Unpack it, or save the sheet as CSV."),
    (r'"startEnqMs"|"startComputeMs"', "is trtexec's --exportTimes, which has no layers. Pass its --exportProfile."),
)
_UNKNOWN = (
    "is not a .nbprofile file, nor a profile in a known format: benchmark_app, ONNX Runtime, benchmark_model, a "
    f"TensorFlow timeline, trtexec or the PyTorch profiler. {_MEASURE}"
)


def _reader(source: Source) -> Reader | None:
    for pattern, reason in _REFUSED:
        if re.search(pattern, source.head):
            raise Unreadable(reason)
    found = next((read for pattern, read in _BY_HEAD if re.search(pattern, source.head)), None)
    is_binary = source.head.count("\0") + source.head.count("\ufffd") > len(source.head) / 20
    if found or is_binary:
        return found
    return next((read for pattern, read in _BY_TEXT if re.search(pattern, source.text)), None)


def _read_file(path: Path) -> Record:
    with opened(path) as source:
        read = _reader(source)
        if read is None:
            raise Unreadable(_UNKNOWN)
        return as_record(read(source), path)


@collection_paused()
def read_foreign(path: Path) -> Record:
    try:
        return as_record(folder.read(path), path) if path.is_dir() else _read_file(path)
    except Unreadable as error:
        raise Error(f"{path} {error}") from None
    except (ValueError, OverflowError) as error:
        # msgspec's and the record's own checks, which name the value.
        raise Error(f"{path} is damaged: {str(error)[:200]}. Use the file as its tool wrote it.") from None
