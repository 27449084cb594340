"""A cell's OpenVINO models are recorded, and are left as the user compiled them."""

import sys

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from nbprofile.worker.capture import Recorder
from nbprofile.worker.runtimes.openvino.counters import Counters

pytestmark = pytest.mark.quick

CONFIG = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}


@pytest.fixture
def recorder(tmp_path):
    recorder = Recorder(str(tmp_path))
    recorder.start()
    yield recorder
    if recorder in sys.meta_path:
        recorder.stop()


def _product(name="product"):
    x = ops.parameter([-1, 256], np.float32, "x")
    x.output(0).set_names({"x"})
    return ov.Model([ops.matmul(x, np.ones((256, 256), "f4"), False, False, name=name)], [x])


def _has_counted(request):
    return any(row.real_time for row in request.profiling_info)


def test_models_requests_and_queues_have_no_counters_after_the_cell(recorder):
    compiled, x = ov.Core().compile_model(_product(), "CPU", CONFIG), np.ones((64, 256), "f4")
    request, queue, answers = compiled.create_infer_request(), ov.AsyncInferQueue(compiled, 2), []
    queue.set_callback(lambda done, number: answers.append((number, done.get_output_tensor().data[0, 0])))
    compiled(x)
    request.infer({compiled.input(): x}, share_inputs=True)
    request.start_async()
    request.wait()
    queue.start_async({"x": ov.Tensor(x)}, 1)
    queue.wait_all()
    (model,) = recorder.stop()["models"]
    assert (model["calls"], [kernel["name"] for kernel in model["kernels"]]) == (4, ["product"])
    assert model["kernels"][0]["time_ms"] > 0.002

    queue.start_async([2 * x], 2)
    queue.wait_all()
    assert answers == [(1, 256), (2, 512)]
    assert request.infer()[0][0, 0] == 256
    assert compiled.get_property("PERF_COUNT") in ("NO", False)
    assert not any(map(_has_counted, [request, *queue]))


def test_a_state_is_kept_and_its_resets_are_replayed(recorder):
    # As a language model's mask must, the second input has to be as long as the state.
    x, mask = ops.parameter([1, 1], np.float32), ops.parameter([1, -1], np.float32)
    past = ops.read_value(np.zeros((1, 0), "f4"), "past", np.float32, ov.PartialShape([1, -1]))
    seen = ops.concat([past, x], 1)
    total = ops.matmul(seen, mask, False, True, name="total")
    model = ov.Model([ops.result(total)], [ops.assign(seen, "past")], [x, mask])
    request = ov.compile_model(model, "CPU", CONFIG).create_infer_request()

    def step(length):
        return request.infer([np.ones((1, 1), "f4"), np.ones((1, length), "f4")])[0].item()

    for reset in (request.reset_state, request.query_state()[0].reset, lambda: None):
        assert [step(1), step(2), step(3)] == [1, 2, 3]
        reset()
    (found,) = recorder.stop()["models"]
    assert found["calls"] == 9
    assert "total" in [kernel["name"] for kernel in found["kernels"]]
    assert step(4) == 4
    assert not _has_counted(request)


def test_a_file_that_the_cell_writes_over_is_recorded_as_it_was_compiled(recorder, tmp_path):
    kept = []
    for name in ("first", "second"):
        ov.save_model(_product(name), tmp_path / "m.xml", compress_to_fp16=False)
        kept.append(ov.Core().compile_model(tmp_path / "m.xml", "CPU", CONFIG))
        kept[-1](np.ones((64, 256), "f4"))
    (tmp_path / "m.bin").write_bytes(b"")
    assert [model["kernels"][0]["name"] for model in recorder.stop()["models"]] == ["first", "second"]


def test_a_bad_call_fails_with_openvinos_own_error_and_is_not_replayed(recorder):
    compiled = ov.compile_model(_product(), "CPU", CONFIG)
    with pytest.raises(RuntimeError, match="shape"):
        compiled(np.ones((1, 3), "f4"))
    compiled(np.ones((8, 256), "f4"))
    assert [model["calls"] for model in recorder.stop()["models"]] == [1]


@pytest.fixture
def in_script(tmp_path):
    recorder = Recorder(str(tmp_path), ends_with_process=True)
    recorder.start()
    yield recorder
    if recorder in sys.meta_path:
        recorder.stop()


@pytest.mark.parametrize("streams", [1, 2])
def test_a_scripts_asynchronous_calls_are_timed_without_the_first(in_script, streams, monkeypatch):
    readings, read = [], Counters.read_counters
    monkeypatch.setattr(Counters, "read_counters", lambda self, calls: (readings.append(calls), read(self, calls)))
    compiled = ov.Core().compile_model(_product(), "CPU", {"NUM_STREAMS": streams, "INFERENCE_PRECISION_HINT": "f32"})
    queue = ov.AsyncInferQueue(compiled, streams)
    for _ in range(3):
        queue.start_async([np.ones((1, 256), "f4")])
    queue.wait_all()
    found = in_script.stop()
    (model,) = found["models"]
    assert (model["calls"], [kernel["name"] for kernel in model["kernels"]]) == (3, ["product"])
    # The counters were read after one call, so that its time could be taken out of their running means.
    assert readings[0] == 1 < readings[1]
    assert not [note for note in found["notes"] if "first" in note["message"]]


def test_a_file_that_the_script_writes_over_is_not_replayed(in_script, tmp_path):
    ov.save_model(_product("first"), tmp_path / "m.xml", compress_to_fp16=False)
    request = ov.Core().compile_model(tmp_path / "m.xml", "CPU", CONFIG).create_infer_request()
    request.start_async([np.ones((64, 256), "f4")])
    request.wait()
    ov.save_model(_product("another"), tmp_path / "m.xml", compress_to_fp16=False)
    found = in_script.stop()
    assert [kernel["name"] for kernel in found["models"][0]["kernels"]] == ["first"]
    assert "the slow first one included" in found["notes"][0]["message"]
