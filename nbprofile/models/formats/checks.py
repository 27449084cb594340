"""Recognises a model file, and refuses what is none before a runtime gets to guess."""

import os
from pathlib import Path
from xml.parsers import expat

from ...user.errors import Error, did_you_mean
from ...worker.shared.runtimes import readers_of, runtime_named

FORMATS = {
    ".xml": "ir",
    ".onnx": "onnx",
    ".pb": "tensorflow",
    ".pbtxt": "tensorflow",
    ".meta": "tensorflow",
    ".tflite": "tflite",
    ".lite": "tflite",
    ".pdmodel": "paddle",
    ".pt2": "pt2",
}
SUFFIXES = tuple(FORMATS)
WEIGHTS_SUFFIXES = {".xml": ".bin", ".pdmodel": ".pdiparams"}
_LOAD_IT = "Load it yourself and pass the module, or save that with torch.export.save."
# Why other files that hold models cannot be profiled, and what can.
_REFUSED = {
    (".pt", ".pth", ".ckpt"): f"It is a pickle, which can run code as it loads. {_LOAD_IT}",
    (".safetensors",): f"It holds only weights, and not the layers that use them. {_LOAD_IT}",
    (".bin",): (
        "It holds only weights. Pass the .xml file beside it, if it is OpenVINO's. If it is PyTorch's, load it "
        "yourself and pass the module."
    ),
    (".pdiparams",): "It holds only weights. Pass the .pdmodel file beside it.",
    (".onnx_data", ".data"): "It holds only weights. Pass the model's own file, such as the .onnx file beside it.",
    (".msgpack",): "It holds only weights. Export the model to ONNX or as a SavedModel.",
    (".h5", ".keras"): "Load it with Keras, and export it as a SavedModel with model.export().",
    (".pkl", ".pickle", ".joblib"): (
        "It is a pickle, which can run code as it loads. Load it yourself and export it to ONNX, as skl2onnx does."
    ),
    (".gguf",): "It is llama.cpp's, which is none of the runtimes here. Pass an ONNX or OpenVINO export of the model.",
    (".engine", ".plan", ".ort", ".blob"): "It is compiled for one runtime. Pass the model that it was made from.",
    (".nbprofile",): "It holds runs: open it with `load` or `nbprofile show`.",
}
_SUPPORTED = "OpenVINO IR (.xml), ONNX, TensorFlow (.pb or a SavedModel folder), TFLite, Paddle or .pt2"


def check_content(path: Path, what: str = "model") -> bytes:
    """The file's first bytes, unless they show that a download or a checkout went wrong."""
    if not path.is_file():
        raise Error(f"{path} is not a regular file. Pass the {what}'s file.")
    try:
        with path.open("rb") as file:
            head = file.read(1024)
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        raise Error(f"{path} is empty (0 bytes). Export or download it again.")
    if start.startswith(b"version https://git-lfs"):
        size = path.stat().st_size
        raise Error(
            f"{path} is a Git LFS pointer ({size} bytes), not the {what}. Run `git lfs pull` in its repository."
        )
    if start.startswith((b"<!doctype html", b"<html", b"<head")):
        raise Error(f"{path} is a web page (HTML), not the {what}. Download it again from the link to the raw file.")
    return head


def _weights_needed(xml: Path) -> int:
    """How many bytes of weights the layers of an IR file refer to."""
    needed = 0
    tags: list[str] = []

    def visit(tag: str, attributes: dict[str, str]) -> None:
        nonlocal needed
        if not tags:
            tags.append(tag)
        if tag == "data" and attributes.get("offset", "").isdigit() and attributes.get("size", "").isdigit():
            needed = max(needed, int(attributes["offset"]) + int(attributes["size"]))

    parser = expat.ParserCreate()
    parser.StartElementHandler = visit
    try:
        with xml.open("rb") as file:
            parser.ParseFile(file)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise Error(f"{xml} is truncated or damaged ({error}). Export or download it again.") from None
    if tags != ["net"]:
        raise Error(f"{xml} is XML, but not an OpenVINO model. Pass the .xml file that `openvino.save_model` wrote.")
    return needed


def check_weights(model: Path, weights: Path, needed: int, called: str) -> None:
    if not weights.exists():
        raise Error(f"{model.name} needs its {called} {weights}, which is missing. Put it beside the model.")
    check_content(weights, called)
    if weights.stat().st_size < needed:
        raise Error(
            f"{weights} is truncated: it has {weights.stat().st_size:,} bytes, and {model.name} needs {needed:,}. "
            "Export or download it again."
        )


def _model_in(folder: Path) -> Path:
    if (folder / "saved_model.pb").exists():
        return folder
    inside = sorted(path.name for path in folder.iterdir() if path.suffix.lower() in FORMATS)
    advice = f"Pass one of its files: {', '.join(inside[:10])}." if inside else f"Pass a model: {_SUPPORTED}."
    raise Error(f"{folder} is a folder, and not a TensorFlow SavedModel. {advice}")


def format_by_name(name: str) -> str:
    suffix = os.path.splitext(name)[1].lower()
    if suffix not in FORMATS:
        remedy = next((text for suffixes, text in _REFUSED.items() if suffix in suffixes), f"Pass {_SUPPORTED}.")
        raise Error(f"{name} is in no format that can be profiled. {remedy}")
    return FORMATS[suffix]


def check_runtime(label: str, found: str, runtime: str | None) -> None:
    """Refuse a runtime that does not read the format that was `found`."""
    row = runtime_named(runtime)
    if runtime and found not in row.converts and row not in readers_of(found, os.path.splitext(label)[1]):
        raise Error(row.wrong_format.format(label=label, title=row.title, formats=", ".join(row.formats)))


def recognise(path: Path) -> tuple[Path, str]:
    """What to give to the runtime, and its format."""
    if not os.path.exists(path):
        beside = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []
        raise Error(
            f"{path} does not exist.{did_you_mean(path.name, beside)} "
            'Pass the path of a model, "hf:owner/repo/file" or "demo:resnet18".'
        )
    if path.is_dir() or path.name == "saved_model.pb":
        folder = _model_in(path if path.is_dir() else path.parent)
        check_content(folder / "saved_model.pb")
        return folder, "tensorflow"

    found = "tflite" if check_content(path)[4:8] == b"TFL3" else format_by_name(str(path))
    if found == "ir" and (needed := _weights_needed(path)):
        check_weights(path, path.with_suffix(".bin"), needed, "weights file")
    if found == "paddle" and path.with_suffix(".pdiparams").exists():
        check_content(path.with_suffix(".pdiparams"), "weights file")
    return path, found
