"""Execution providers and session options."""

from __future__ import annotations

import mmap
from pathlib import Path

import onnxruntime as ort

from ... import hardware
from ...protocol import Failure, Json, suggest

VERSION = ort.__version__
_SUFFIX = "ExecutionProvider"
CPU = f"CPU{_SUFFIX}"
_GPU_PROVIDERS = ("CUDA", "ROCM", "MIGRAPHX", "DML")
_ENUMS = {"graph_optimization_level": ort.GraphOptimizationLevel, "execution_mode": ort.ExecutionMode}
_SWITCHES = ("enable_mem_pattern", "enable_cpu_mem_arena", "enable_mem_reuse", "use_deterministic_compute")
_NUMBERS = ("inter_op_num_threads", "intra_op_num_threads")


def device_of(provider: str) -> str:
    name = provider[: -len(_SUFFIX)].upper()
    return name.lower() if name == "CUDA" else name


def _providers() -> dict[str, str]:
    # The Azure provider calls remote endpoints, and computes nothing.
    return {device_of(name).upper(): name for name in ort.get_available_providers() if name != f"Azure{_SUFFIX}"}


def devices() -> list[Json]:
    return [
        {"device": device_of(name), "name": device_name(name), "memory_gb": None, "precisions": None}
        for name in _providers().values()
    ]


def device_name(provider: str) -> str:
    return hardware.cpu_name() if provider == CPU else provider


def provider(device: str) -> tuple[str, Json]:
    """The provider that `device` names, and its options."""
    installed = _providers()
    kind, _, index = device.upper().replace("GPU.", "GPU:").partition(":")
    kind = kind.removesuffix(_SUFFIX.upper())
    if kind == "GPU":
        kind = next((name for name in _GPU_PROVIDERS if name in installed), kind)
    if kind not in installed or (index and (kind == "CPU" or not index.isdigit())):
        remedy = "Pick one of them, or install the build of onnxruntime that has this provider."
        if kind in ("GPU", "CUDA", "TENSORRT") and kind not in installed:
            remedy = 'For an NVIDIA GPU, install onnxruntime-gpu instead; for an Intel GPU, pass runtime="openvino".'
        present = ", ".join(map(device_of, installed.values()))
        raise Failure(f'ONNX Runtime has no execution provider for the device "{device}". Present: {present}. {remedy}')
    return installed[kind], {"device_id": index} if index else {}


def _is_config_key(key: str) -> bool:
    """ONNX Runtime ignores keys that it does not know, and lists none. Its library holds each as a string."""
    for library in Path(ort.__file__).with_name("capi").glob("*onnxruntime*.so*"):
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if content.find(b"\0" + key.encode() + b"\0") >= 0:
                return True
    return False


def apply(config: Json, options: ort.SessionOptions, provider_options: Json | None) -> None:
    """Sort `config` into session options, session entries and, beyond the CPU, options of the provider."""
    for key, value in config.items():
        if key in _ENUMS:
            members = _ENUMS[key].__members__
            if value.upper() not in members:
                raise Failure(f'{key} cannot be "{value}". Pass one of: {", ".join(members)}.')
            setattr(options, key, members[value.upper()])
        elif key in _SWITCHES:
            if value.lower() not in ("yes", "true", "1", "no", "false", "0"):
                raise Failure(f'{key} cannot be "{value}". Pass true or false.')
            setattr(options, key, value.lower() in ("yes", "true", "1"))
        elif key in _NUMBERS:
            if not value.isdigit():
                raise Failure(f'{key} cannot be "{value}". Pass a whole number.')
            setattr(options, key, int(value))
        elif "." in key and _is_config_key(key):
            options.add_session_config_entry(key, {"YES": "1", "NO": "0"}.get(value, value))
        elif "." not in key and provider_options is not None:
            provider_options[key] = value
        else:
            hint = suggest(key, [*_ENUMS, *_SWITCHES, *_NUMBERS])
            raise Failure(
                f'ONNX Runtime has no config key "{key}". {hint} Session entries such as '
                "session.intra_op.allow_spinning work too."
            )
