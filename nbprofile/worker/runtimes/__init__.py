"""The runtimes. Each has `VERSION`, `devices()`, `open_session(variant, like)` and maybe `read_ahead(variant)`.

One that cannot run the ONNX files that measure a device's peaks may have its own `measure_peaks(variant)`.
"""

from __future__ import annotations

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from ..protocol import Failure

# A runtime's name is also that of its module here and of the package that it imports.
_NAMES = ("openvino", "onnxruntime", "torch", "tensorflow")

# A SavedModel's layers go without this in their names, in TensorFlow and in OpenVINO alike.
TENSORFLOW_CALL = re.compile(r"(?:^|(?<=/))(?:Stateful)?PartitionedCall(?:_\d+)?/")

# Lines and prefixes in which runtimes say where in their own source an error passed.
_TRAIL = re.compile(
    r"Exception from \S+:\d+:|Check '.*?' failed at \S+:\d+:|\[ONNXRuntimeError\] : \d+ : \w+ :"
    r"|/\S+\.(?:cc|h):\d+ (?:[^(\n]*\([^\n]*?\)(?: const)?(?: \[with [^\n]*?\])? )?"
)


def installed() -> list[str]:
    return [name for name in _NAMES if importlib.util.find_spec(name)]


def load(name: str) -> ModuleType:
    try:
        return importlib.import_module(f".{name}", __name__)
    except ImportError as error:
        raise Failure(f"{name} cannot be imported ({error}). Run `{sys.executable} -m pip install {name}`.") from None


def message_fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The strings and messages in a protobuf message, by number. The package that defines it may not be at hand."""
    position = 0

    def varint() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte = message[position]
            position += 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value

    while position < len(message):
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            varint()
            continue
        size = varint() if wire_type == 2 else {1: 8, 5: 4}[wire_type]
        if wire_type == 2:
            yield number, message[position : position + size]
        position += size


def _cause(error: Exception, action: str) -> str:
    reason = " ".join(_TRAIL.sub(" ", str(error)).split()) or type(error).__name__
    if len(reason) > 700:
        reason = f"{reason[:350]} … {reason[-350:]}"
    return f"The runtime could not {action}: {reason.rstrip('.')}."


def explain(error: Exception, action: str, remedy: str) -> str:
    return f"{_cause(error, action)} {remedy}."


class Refusal(Failure):
    """A runtime's own error. Whoever knows a better remedy can put that after the `cause`."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}.")
        self.cause = cause


@contextmanager
def attempt(action: str, remedy: str) -> Iterator[None]:
    """Turns a runtime's own error into one for the user."""
    try:
        yield
    except (Failure, MemoryError):
        raise
    except Exception as error:
        raise Refusal(_cause(error, action), remedy) from error
