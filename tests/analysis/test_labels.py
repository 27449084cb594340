"""A label names what ran, and a comparison tells what else differs."""

import pytest

from tests.support.records import compared, record
from tests.support.running import quick_sweep


def _run(options, ignored=None, devices=("CPU",), environment=None, **in_effect):
    made = record([1.0] * 3, **in_effect)
    made["options"].update(options)
    made["environment"].update(environment or {}, execution_devices=list(devices))
    made["notes"] = [{"kind": "ignored_option", "message": f"`{ignored}` was ignored."}] if ignored else []
    return made


def test_a_precision_that_the_runtime_ignored_labels_nothing(cnn):
    comparison = quick_sweep(cnn, runtime="onnxruntime", precision=["fp32", "bf16"])
    assert comparison.summary["run"].tolist() == ["fp32 #1", "fp32 #2"]
    assert "bf16" not in comparison.summary["explanation"][1] + comparison.plot().to_json()
    assert "bf16 was asked for" in " ".join(comparison.advice["message"])


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        (_run({"precision": "fp32"}), _run({"precision": "fp16"}, precision="bf16"), ["fp32", "bf16"]),
        (_run({"precision": "fp32"}), _run({"precision": "fp16"}, precision=None), ["fp32", "fp16 (asked for)"]),
        (_run({"precision": "fp32"}), _run({"precision": "int8"}), ["fp32", "fp32 (of the INT8 model)"]),
        (_run({"threads": 1}, threads=1), _run({"threads": 64}, threads=2), ["threads 1", "threads 2"]),
        (_run({}, threads=None), _run({"threads": 4}, "threads", threads=None), ["default #1", "default #2"]),
        (_run({"streams": 1}), _run({"streams": 4}, "streams"), ["streams 1 #1", "streams 1 #2"]),
        (_run({"requests": 1}), _run({"requests": 4}, "requests"), ["requests 1 #1", "requests 1 #2"]),
        (_run({}), _run({"hint": "throughput"}, "hint"), ["latency #1", "latency #2"]),
        (_run({}), _run({"device": "AUTO"}), ["CPU", "CPU (for AUTO)"]),
        (_run({}), _run({"device": "HETERO:GPU,CPU"}), ["CPU", "CPU (for HETERO:GPU,CPU)"]),
        (_run({}), _run({"device": "HETERO:GPU,CPU"}, devices=["GPU.0", "CPU"]), ["CPU", "HETERO:GPU,CPU"]),
        (_run({}), _run({"device": "cuda:0"}, devices=["cuda"]), ["CPU", "cuda:0"]),
        (_run({}), {**_run({"precision": "bf16"}), "error": "No."}, ["fp32", "bf16"]),
    ],
)
def test_a_label_holds_the_setting_that_was_in_effect(first, second, labels):
    assert compared(first, second).summary["run"].tolist() == labels


def test_a_gpu_run_without_its_transfers_is_not_taken_as_alike():
    earlier, later = (
        _run({}, devices=["cuda"], environment=environment, runtime="torch", device="cuda")
        for environment in ({}, {"includes_transfers": True})
    )
    assert "transfers: included against excluded" in " ".join(compared(earlier, later).advice["message"])
    assert "transfers" not in " ".join(compared(later, {**later, "id": "0" * 8}).advice["message"])
