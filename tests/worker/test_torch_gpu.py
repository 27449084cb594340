"""PyTorch's GPU paths. There is no GPU here: copies stay in the host's memory, and the profiler's events are built."""

import math
from types import SimpleNamespace

import pytest
import torch

import nbprofile
from nbprofile.analysis.layers import attribution
from nbprofile.api import rating
from nbprofile.worker.measure import timing
from nbprofile.worker.runtimes.torch import measure_peaks, settings
from nbprofile.worker.runtimes.torch.naming import Scope
from nbprofile.worker.runtimes.torch.rows import Rows, remarks
from nbprofile.worker.runtimes.torch.spans import MODULE, read_events
from tests.importers.samples import gpu_step, span, trace
from tests.support.modules import SHAPE, seeded
from tests.support.torch_sessions import sessions

TF32_CONVOLUTION = "sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc_nchw_tilesize128x128x16"
TF32_PRODUCT = "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x128_32x3_tn_align4>"
FP32_PRODUCT = "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x64x8_stage3_warpsize2x2x1_ffma"


def _counted(module, tmp_path, **options):
    with sessions(module, tmp_path, first=True, **options) as opened:
        session = opened(like={})
        for _ in range(3):
            session.read_counters(len(timing.time_calls(session, 0)))
        return session, attribution.attribute(session.kernels([2]), session.graph())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("CopyToDevice", "image", "stem"), ("CopyToHost", "output", "mul")]),
        ({"mode": "train"}, [("CopyToDevice", "image", "stem"), ("CopyToHost", "loss", "loss")]),
        ({"config": {"transfers": "NO"}}, []),
    ],
)
def test_a_call_copies_its_inputs_and_outputs_and_each_copy_is_a_row(options, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "has_own_memory", lambda place: True)
    session, kernels = _counted(seeded(), tmp_path, shapes=SHAPE, **options)
    copies = [kernel for kernel in kernels if kernel["op"].startswith("CopyTo")]
    assert [(kernel["op"], *kernel["origins"], *kernel["sources"]) for kernel in copies] == expected
    assert all(kernel["inserted"] and kernel["kernel"] and kernel["frequency"] == 1 for kernel in copies)
    assert not any("CopyTo" in node["name"] for node in session.graph()["nodes"])


def test_ratings_leave_transfers_out_as_the_stored_ones_did(monkeypatch):
    asked = []
    monkeypatch.setattr(rating, "try_out", lambda requests: asked.extend(requests) or [{"error": "No."}] * 6)
    with pytest.raises(nbprofile.Error):
        rating._workloads({"runtime": "torch", "device": "cuda", "on": "local"}, "fp32", [4])
    assert [request.options["config"]["transfers"].lower() for request in asked] in (["no"] * 6, ["false"] * 6)


def test_a_rating_without_a_device_takes_the_one_that_the_machine_was_picked_for(monkeypatch):
    def refuse(requests):
        raise nbprofile.Error(f"{requests[0].options['runtime']} on {requests[0].options['device']}")

    monkeypatch.setattr(rating, "try_out", refuse)
    with pytest.raises(nbprofile.Error, match="torch on CPU"):
        nbprofile.rate()
    monkeypatch.setattr("nbprofile.dispatch.accelerators.default_device", lambda on, runtime, progress: "cuda")
    with pytest.raises(nbprofile.Error, match="torch on cuda"):
        nbprofile.rate()


def _raw(name, start, length, correlation, linked=0, on_gpu=False):
    """An event as Kineto gives it."""
    values = {"name": name, "start_ns": start, "duration_ns": length, "correlation_id": correlation}
    values.update(linked_correlation_id=linked, device_index=1, is_user_annotation=False)
    values.update(device_type=getattr(torch.autograd.DeviceType, "CUDA" if on_gpu else "CPU"))
    values.update(start_thread_id=1, sequence_nr=-1, fwd_thread_id=0)
    return SimpleNamespace(**{key: lambda value=value: value for key, value in values.items()})


def _call(number, kernels, launches=True):
    """A call whose operations each launch one kernel, which is recorded unless it is None."""
    start = number * 10_000
    found = [_raw(f"{MODULE}0", start, 1000, start + 1)]
    for at, kernel in enumerate(kernels, 1):
        begin = start + 100 * at
        found.append(_raw(f"aten::op{at}", begin, 50, begin))
        found += [_raw("cudaLaunchKernel", begin + 10, 5, begin + 7, begin)] * launches
        found += [_raw(kernel, begin + 500, 400, begin + 7, begin, on_gpu=True)] if kernel else []
    return found + [_raw("cudaDeviceSynchronize", start + 2000, 10, start + 9)] * launches


def _kernels(*calls, precision="fp32"):
    rows = Rows([Scope("", "", "Net", False)])
    rows.add(read_events([event for call in calls for event in call], "cuda:1"))
    return rows.kernels("", "cuda:1", False, {f"op{at}": precision for at in range(9)})


def test_a_call_whose_kernel_was_lost_does_not_lower_a_rows_time():
    for damaged in (_call(1, ["a", None]), _call(1, [None, None], launches=False)):
        assert [kernel["time_ms"] for kernel in _kernels(_call(0, ["a", "b"]), damaged)] == [0.0004, 0.0004]


def test_a_row_whose_kernel_was_always_lost_is_unknown():
    kernels = _kernels(_call(0, ["a", None]), _call(1, ["a", None]))
    assert [(kernel["time_ms"], kernel["precision"]) for kernel in kernels] == [(0.0004, "fp32"), (None, None)]
    assert "1 of 2 rows" in remarks(kernels)[0]["message"]


def test_a_rows_precision_is_tf32_where_its_kernel_ran_on_tensor_cores():
    call = _call(0, [TF32_CONVOLUTION, TF32_PRODUCT, FP32_PRODUCT, "conv_depthwise2d_forward_kernel"])
    assert [kernel["precision"] for kernel in _kernels(call)] == ["tf32", "tf32", "fp32", "fp32"]
    assert {kernel["precision"] for kernel in _kernels(call, precision="fp16")} == {"fp16"}


def test_peaks_are_measured_in_the_precision_that_ran(tmp_path):
    session, _ = _counted(torch.nn.Linear(4, 4).bfloat16(), tmp_path, shapes=[2, 4])
    assert session.figures()["peak_precision"] == "bf16"
    assert measure_peaks({"device": "CPU", "precision": "tf32"})["precision"] == "fp32"


@pytest.mark.parametrize(
    ("precision", "convolutions", "products"),
    [(None, True, "highest"), ("fp32", False, "highest"), ("tf32", True, "high")],
)
def test_tf32_is_allowed_as_pytorch_does_unless_a_precision_is_asked_for(
    precision, convolutions, products, monkeypatch
):
    for name in ("set_num_threads", "set_float32_matmul_precision"):
        monkeypatch.setattr(torch, name, lambda value: None)
    monkeypatch.setattr(torch.cuda, "set_device", lambda place: None)
    monkeypatch.setattr(torch.backends, "cudnn", SimpleNamespace())
    config = settings.configure({"seed": 0, "precision": precision}, torch.device("cuda"), 1)
    assert (torch.backends.cudnn.allow_tf32, config["matmul_precision"]) == (convolutions, products)


@pytest.fixture
def load(tmp_path):
    def from_events(events):
        (tmp_path / "trace.json").write_text(trace(events))
        return nbprofile.load(tmp_path / "trace.json")

    return from_events


def _without(events, *names):
    return [event for event in events if event["name"] not in names]


@pytest.mark.parametrize(
    "damaged",
    [
        _without(gpu_step(3, 2000), "sgemm"),
        # The profiler's buffers were full before the second convolution.
        [*gpu_step(3, 2000), span("cpu_op", "aten::conv2d", 2700, 50)],
    ],
)
def test_an_imported_step_that_lost_a_kernel_is_left_out(load, damaged):
    with pytest.warns(UserWarning, match="did not record 1 kernel"):
        run = load([*gpu_step(2, 1000), *damaged])
    assert (run.layers["time_ms"].tolist(), run.summary["iterations"]) == ([0.1, 0.3], 1)


def test_an_imported_operator_that_lost_a_kernel_in_every_step_is_unknown(load):
    relu = [span("cpu_op", "aten::relu", 1070, 9), span("cuda_runtime", "cudaLaunchKernel", 1071, 1, correlation=1009)]
    with pytest.warns(UserWarning, match="unknown"):
        run = load([*gpu_step(2, 1000), *relu])
    times = run.layers.set_index("op")["time_ms"]
    assert math.isnan(run.summary["layers_ms"])
    assert math.isnan(run.plot("graph").data[1].marker.color[2])
    assert (math.isnan(times["aten::relu"]), times["aten::conv2d"].tolist()) == (True, [0.1, 0.3])
    with pytest.raises(nbprofile.Error, match="none of their kernels"):
        load(_without(gpu_step(2, 1000), "sgemm", "im2col"))


def test_launches_into_a_graph_and_kernels_from_before_the_trace_are_no_part_of_a_step(load):
    names = ["cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture"]
    capturing = [span("cuda_runtime", name, 1070 + at, 1, correlation=1070 + at) for at, name in enumerate(names)]
    earlier = span("kernel", "earlier", 1001, 90, 0, 7, correlation=900, device=0)
    assert load([*gpu_step(2, 1000), *capturing, earlier]).layers["time_ms"].tolist() == [0.1, 0.3]
