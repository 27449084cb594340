"""Execution providers: the ones that a device stands for, their options, and why one does not start."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import onnxruntime as ort

from ...protocol import Failure
from ...shared.json_types import Json
from ...shared.measurements import RuntimeKernel
from ...shared.messages import Device, Variant
from ...shared.onnxruntime_profile import PROVIDER_SUFFIX, device_of
from ...system import drivers, files, hardware, nvidia
from .. import explain
from . import settings

CPU, CUDA = f"CPU{PROVIDER_SUFFIX}", f"CUDA{PROVIDER_SUFFIX}"
_GPU_KINDS = ("CUDA", "ROCM", "MIGRAPHX", "DML")
_NVIDIA_KINDS = ("CUDA", "TENSORRT", "NVTENSORRTRTX")
_COMPILING_KINDS = ("TENSORRT", "NVTENSORRTRTX", "OPENVINO", "MIGRAPHX", "QNN", "COREML")
# They take 1 and 0 for a switch. TensorRT and OpenVINO take only True and False, and CUDA takes both.
_NUMERIC_SWITCHES = ("QNN", "COREML")
# The errors and warnings in the runtime's log. Older releases print the error that they fall back from instead.
_REASONS = re.compile(
    r"(?:\[[EW]:onnxruntime:[^\]]*\]|^EP Error) (.*?)(?=\x1b|\n\d{4}-| when using \[|\Z)", re.S | re.M
)
_LOG_BYTES = 1 << 14
_QUANTIZED = re.compile("^Q|Quantize|Dequantize|Integer")


def _installed() -> dict[str, str]:
    """Each provider by its kind, which is its short name in capitals."""
    # The Azure provider calls remote endpoints, and computes nothing.
    names = [name for name in ort.get_available_providers() if name != f"Azure{PROVIDER_SUFFIX}"]
    return {device_of(name).upper(): name for name in names}


def devices() -> list[Device]:
    found: list[Device] = []
    for kind, provider in _installed().items():
        if kind in _NVIDIA_KINDS:
            # A build has these providers whether or not the machine has a GPU.
            cards = nvidia.describe()
            found += [{**card, "device": card["device"].replace("cuda", device_of(provider))} for card in cards]
        else:
            name = hardware.cpu_name() if provider == CPU else provider
            found.append({"device": device_of(provider), "name": name, "memory_gb": None, "precisions": None})
    return found


def _parse(device: str) -> tuple[str, str]:
    """The provider's kind, and the device's number if it has one."""
    installed = _installed()
    kind, _, index = device.upper().replace("GPU.", "GPU:").partition(":")
    kind = kind.removesuffix(PROVIDER_SUFFIX.upper())
    if kind == "GPU":
        kind = next((name for name in _GPU_KINDS if name in installed), kind)
    if kind not in installed or (index and (kind == "CPU" or not index.isdecimal())):
        remedy = "Pick one of them, or install the build of onnxruntime that has this provider."
        if kind in ("GPU", "CUDA", "TENSORRT") and kind not in installed:
            remedy = 'For an NVIDIA GPU, install onnxruntime-gpu instead; for an Intel GPU, pass runtime="openvino".'
        present = ", ".join(row["device"] for row in devices())
        raise Failure(f'ONNX Runtime has no execution provider for the device "{device}". Present: {present}. {remedy}')
    return kind, index


class Providers:
    """The providers that run a variant, in their order of preference."""

    def __init__(self, variant: Variant) -> None:
        self.kind, index = _parse(variant["device"])
        self.name = _installed()[self.kind]
        self.is_nvidia, self.compiles = self.kind in _NVIDIA_KINDS, self.kind in _COMPILING_KINDS
        config = variant.get("config", {})
        self._given = {
            key: self._as_option(value)
            for key, value in config.items()
            if self.name != CPU and settings.is_provider_option(key)
        }
        self.session_config = {key: value for key, value in config.items() if key not in self._given}
        self._precision = variant.get("precision")
        self.options: Json = {**({"device_id": index} if index else {}), **self._precision_options(), **self._given}
        # Whichever provider drives an NVIDIA GPU, its sensors and peaks are known by CUDA's name for it.
        self.gpu = f"cuda:{self.options.get('device_id', 0)}" if self.is_nvidia else None
        self.device = self.gpu or device_of(self.name)

    def _as_option(self, value: str) -> str:
        switch = {"YES": True, "NO": False}.get(value.upper())
        return value if switch is None else str(int(switch) if self.kind in _NUMERIC_SWITCHES else switch)

    @property
    def _openvino_device(self) -> str:
        return str(self._given.get("device_type", "CPU"))

    def _precision_options(self) -> Json:
        precision: str = self._precision or ""
        if self.kind == "CUDA" and precision == "fp32":
            return {"use_tf32": "0"}
        if self.kind == "TENSORRT" and precision in ("fp16", "bf16", "int8"):
            return {f"trt_{precision}_enable": "True"}
        if self.kind == "OPENVINO":
            # Only its GPU offers a choice.
            chooses = self._openvino_device.startswith("GPU") and precision in ("fp32", "fp16")
            return {"device_type": self._openvino_device, **({"precision": precision.upper()} if chooses else {})}
        return {}

    def use_threads(self, threads: int) -> None:
        """Limit the pool of OpenVINO's provider, which otherwise takes every core of the machine."""
        if self.kind == "OPENVINO" and self._openvino_device == "CPU":
            self.options.setdefault("num_of_threads", str(threads))

    def arguments(self) -> list[tuple[str, Json]]:
        """What InferenceSession takes as `providers`."""
        chain = [(self.name, self.options)]
        if self.is_nvidia and self.name != CUDA and "CUDA" in _installed():
            # The nodes that TensorRT cannot compile would otherwise go to the CPU.
            exact = {"use_tf32": "0"} if self._precision == "fp32" else {}
            chain.append((CUDA, {"device_id": self.options.get("device_id", "0"), **exact}))
        return chain

    def device_name(self) -> str:
        if self.is_nvidia:
            return nvidia.card_name(self.device) or "NVIDIA GPU"
        if self.name == CPU or (self.kind == "OPENVINO" and self._openvino_device == "CPU"):
            return hardware.cpu_name()
        return f"{self._given.get('device_type', 'a device')} of {self.name}"

    def cover(self, kernels: Sequence[RuntimeKernel], session: Any) -> bool:
        """Give each compiled subgraph the model's nodes that it computes, and tell whether that could be done."""
        compiled = [kernel for kernel in kernels if kernel.get("compiled")]
        # Releases before 1.24 do not tell.
        if not compiled or not hasattr(session, "get_provider_graph_assignment_info"):
            return not compiled
        # The number that ends a subgraph's name counts them in this order.
        assigned = [each for each in session.get_provider_graph_assignment_info() if each.ep_name == self.name]
        numbers = [int(kernel["name"].rpartition("_")[2]) for kernel in compiled]
        if max(numbers) >= len(assigned):
            return False
        for kernel, number in zip(compiled, numbers):
            nodes = assigned[number].get_nodes()
            kernel["origins"] = [node.name for node in nodes if node.name]
            kernel["precision"] = self._subgraph_precision({node.op_type for node in nodes})
        return True

    def _subgraph_precision(self, ops: set[str]) -> str | None:
        """What a compiled subgraph of these operations computes in. TensorRT chooses for each layer, and hides it."""
        if self.kind != "OPENVINO" or "load_config" in self.options or any(map(_QUANTIZED.search, ops)):
            return None
        default = {"CPU": "FP32", "GPU": "FP16", "NPU": "FP16"}.get(self._openvino_device.partition(".")[0])
        return default and {"FP32": "fp32", "FP16": "fp16"}.get(self.options.get("precision", default))

    def open(self, model: str | bytes, options: ort.SessionOptions) -> Any:
        """A session on these providers. Left alone, ONNX Runtime logs why one did not start, and runs on the CPU."""
        if self.name == CPU:
            return ort.InferenceSession(model, options, self.arguments(), enable_fallback=0)
        if self.is_nvidia and self._precision == "fp32":
            # TensorRT has no option for it, and obeys this.
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        # It finds the CUDA libraries that pip installed. Releases before 1.21 lack it.
        if self.is_nvidia and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()
        try:
            session = ort.InferenceSession(model, options, self.arguments(), enable_fallback=0)
        except RuntimeError as error:
            # The faults of a model have error classes of their own.
            raise self._failure(self.name, str(error)) from error
        for name, _ in self.arguments():
            if name not in session.get_providers():
                raise self._failure(name, "")
        return session

    def _failure(self, name: str, raised: str) -> Failure:
        remedy = "Check its drivers and libraries, and its options in `config`"
        if self.is_nvidia:
            remedy = drivers.why_no_cuda() or f"{remedy}. `pip install onnxruntime-gpu[cuda,cudnn]` installs CUDA's"
        reasons = [text.strip().rstrip(".") for text in (*_REASONS.findall(_log()), raised) if text.strip()]
        reason = RuntimeError(". ".join(reasons) or "it gave no reason")
        return Failure(explain(reason, f"start {name}", remedy.rstrip(".")))


def _log() -> str:
    """The end of what this process has printed. The supervisor gives it one file for its output and its errors."""
    sys.stdout.flush()
    start = max(0, os.fstat(2).st_size - _LOG_BYTES)
    return files.read_at(2, _LOG_BYTES, start).decode(errors="replace")


def gpu_of(session: Any) -> str | None:
    """The NVIDIA GPU that a session runs on, such as "cuda:1"."""
    for name, options in session.get_provider_options().items():
        if device_of(name).upper() in _NVIDIA_KINDS:
            return f"cuda:{options.get('device_id', 0)}"
    return None


def uses_tf32(session: Any, gpu: str | None) -> bool | None:
    """Whether CUDA computes this session's FP32 products in TF32, as it does by default. None if unknown."""
    options = session.get_provider_options().get(CUDA, {})
    if gpu is None or options.get("use_tf32") == "0" or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    return nvidia.has_tf32(gpu)


def place(kernels: Sequence[RuntimeKernel], gpu: str | None) -> None:
    """Give the kernels of NVIDIA's providers the name of their card."""
    for kernel in kernels:
        if (kernel["device"] or "").upper() in _NVIDIA_KINDS:
            kernel["device"] = gpu


def can_probe(variant: Variant) -> bool:
    """Whether peaks can be measured. Beyond the CPU, a kernel of OpenVINO's provider includes its transfers."""
    return bool(variant.get("config", {}).get("device_type", "CPU") == "CPU")
