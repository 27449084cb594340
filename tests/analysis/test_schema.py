"""The schema declares every key that a record stores."""

import json
from typing import Annotated, NotRequired, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np
import pytest

from nbprofile.record import schema
from nbprofile.record.checking import validate
from nbprofile.request.options import OPTIONS
from tests.support.records import record
from tests.support.running import quick, quick_sweep


def _undeclared(value, declared, path=""):
    origin, inner = get_origin(declared), get_args(declared)
    if is_typeddict(declared) and isinstance(value, dict):
        keys = get_type_hints(declared, include_extras=True)
        found = {f"{path}/{key}" for key in value.keys() - keys}
        return found.union(*(_undeclared(value[key], keys[key], f"{path}/{key}") for key in value.keys() & keys))
    if origin is list and isinstance(value, list):
        return set().union(*(_undeclared(item, inner[0], path) for item in value))
    choices = inner[:1] if origin in (Annotated, NotRequired) else inner if type(None) in inner else ()
    return set().union(*(_undeclared(value, choice, path) for choice in choices))


def _stored(result, folder):
    result.export(folder / "runs.nbprofile")
    return json.loads((folder / "runs.nbprofile").read_bytes())


def test_an_undeclared_key_is_found_at_any_depth():
    stored = record([1.0])
    stored["rounds"][0]["turns"][0]["new"] = stored["environment"]["other"] = 1
    assert _undeclared(stored, schema.Record) == {"/rounds/turns/new", "/environment/other"}


def test_every_option_is_declared():
    assert set(OPTIONS) == set(get_type_hints(schema.Options))


def test_a_sweep_stores_no_undeclared_key(cnn, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((4, 3, 32, 32), np.float32))
    variants = [{"runtime": "openvino"}, {"runtime": "onnxruntime"}, {"model": tmp_path / "absent.onnx"}]
    stored = _stored(quick_sweep(cnn, data=tmp_path / "x.npy", variants=variants), tmp_path)
    assert [run["kind"] for run in stored["runs"]] == ["model", "model"]
    assert _undeclared(stored["runs"], list[schema.Record]) == set()
    assert _undeclared(stored["comparison"], schema.Outline) == set()


def test_a_script_stores_no_undeclared_key(cnn, tmp_path):
    (tmp_path / "infer.py").write_text(
        f"import numpy, onnxruntime\nsession = onnxruntime.InferenceSession({str(cnn)!r})\n"
        "for _ in range(3): session.run(None, {'x': numpy.ones((1, 3, 32, 32), 'float32')})"
    )
    (stored,) = _stored(quick(tmp_path / "infer.py", seconds=None), tmp_path)["runs"]
    assert stored["kind"] == "script"
    assert stored["kernels"]
    assert _undeclared(stored, schema.Record) == set()


@pytest.mark.parametrize("turn", [{"latency_ms": []}, {"latency_ms": [-1.0]}, {"calls_per_s": 0}, {"alone_ms": 1e19}])
def test_the_limits_that_the_worker_declares_hold_for_a_record(turn):
    stored = record([1.0])
    validate(stored)
    stored["rounds"][0]["turns"][0].update(turn)
    with pytest.raises(ValueError, match=next(iter(turn))):
        validate(stored)
