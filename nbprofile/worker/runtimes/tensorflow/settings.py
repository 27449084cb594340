"""Devices and session options."""

from __future__ import annotations

import re
from typing import Any

import tensorflow as tf
from google.protobuf import text_format

from ...protocol import Failure, suggest
from ...shared.messages import Device, Variant
from ...system import hardware

VERSION = tf.__version__
# The one key of `config` that is ours, and not a field of ConfigProto.
SIGNATURE = "signature"
_GPU = re.compile(r"(?:GPU|CUDA)(?:[.:](\d+))?")
_CALLERS_THREAD = -1
_SET_BY_DEVICE = ("device_count", "gpu_options.visible_device_list")


def gpu_name(index: int) -> str:
    return f"cuda:{index}" if index else "cuda"


def device_name(gpu: int | None) -> str:
    if gpu is None:
        return hardware.cpu_name()
    details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[gpu])
    return str(details.get("device_name", "GPU"))


def devices() -> list[Device]:
    gpus = {gpu_name(index): index for index in range(len(tf.config.list_physical_devices("GPU")))}
    return [
        {"device": device, "name": device_name(gpu), "memory_gb": None, "precisions": None}
        for device, gpu in {"CPU": None, **gpus}.items()
    ]


def gpu_of(device: str) -> int | None:
    """The number of the GPU that `device` names, or None for the CPU."""
    if device.upper() == "CPU":
        return None
    named, count = _GPU.fullmatch(device.upper()), len(tf.config.list_physical_devices("GPU"))
    if named and int(named[1] or 0) < count:
        return int(named[1] or 0)
    remedy = "Pick one of them."
    if named and not count:
        nvidia = "check its driver, and install" if tf.test.is_built_with_cuda() else "replace this CPU-only build with"
        remedy = f'For an NVIDIA GPU, {nvidia} "tensorflow[and-cuda]"; for an Intel GPU, pass runtime="openvino".'
    present = ", ".join(["CPU", *map(gpu_name, range(count))])
    raise Failure(f'TensorFlow has no device "{device}". Present: {present}. {remedy}')


def _keys(message: Any, prefix: str = "") -> dict[str, Any]:
    """The fields that take one value, by their dotted paths."""
    found = {}
    for field in message.fields:
        repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED
        if not repeated and field.message_type:
            found.update(_keys(field.message_type, f"{prefix}{field.name}."))
        elif not repeated:
            found[prefix + field.name] = field
    return found


def _apply(key: str, value: str, config: Any) -> None:
    fields = _keys(config.DESCRIPTOR)
    if key.startswith(_SET_BY_DEVICE):
        raise Failure(f"{key} is not for `config`. Pass `device` instead.")
    if key not in fields:
        raise Failure(
            f'TensorFlow has no config key "{key}". {suggest(key, [*fields, SIGNATURE])} '
            "The keys are the fields of ConfigProto, as in graph_options.rewrite_options.remapping."
        )
    field, (*parents, name) = fields[key], key.split(".")
    for parent in parents:
        config = getattr(config, parent)
    if field.type == field.TYPE_STRING:
        setattr(config, name, value)
        return
    text, wanted = value, "a number"
    if field.enum_type:
        text = {"YES": "ON", "NO": "OFF"}.get(value.upper(), value.upper())
        wanted = f"one of: {', '.join(field.enum_type.values_by_name)}"
    elif field.type == field.TYPE_BOOL:
        text, wanted = {"yes": "true", "no": "false"}.get(value.lower(), value.lower()), "true or false"
    try:
        text_format.Merge(f"{name}: {text}", config)
    except (text_format.ParseError, ValueError):
        raise Failure(f'{key} cannot be "{value}". Pass {wanted}.') from None


def configure(variant: Variant, gpu: int | None, threads: int) -> Any:
    # An operation that has no kernel for the GPU runs on the CPU, and its row says so.
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads, allow_soft_placement=True)
    if gpu is None:
        config.device_count["GPU"] = 0
        # As by default, branches run side by side. With one thread there is nothing to hand them to.
        config.inter_op_parallelism_threads = threads if threads > 1 else _CALLERS_THREAD
    else:
        # By default the pool has a thread for each CPU, whatever the quota.
        config.inter_op_parallelism_threads = hardware.cpu_limit() or 0
        tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[gpu], "GPU")
        config.gpu_options.visible_device_list = str(gpu)
        # Otherwise the first process takes all of the GPU's memory.
        config.gpu_options.allow_growth = True
        if variant.get("precision") == "fp32":
            tf.config.experimental.enable_tensor_float_32_execution(False)
    for key, value in variant.get("config", {}).items():
        if key != SIGNATURE:
            _apply(key, value, config)
    return config
