"""Models that need more than made-up numbers: text, settings and offsets."""

import ast
import re
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper

import nbprofile
from nbprofile.models.data import array_files
from nbprofile.models.sources.network import Network
from nbprofile.views.code import deployment
from nbprofile.worker.protocol import Failure
from nbprofile.worker.runtimes import Refusal, alternatives
from tests.support import models
from tests.support.planned import open_session
from tests.support.running import quick, quick_sweep, refusal


def _saved(path, nodes, inputs, outputs):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", inputs, outputs), opset_imports=opsets, ir_version=8), path
    )
    return path


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """As skl2onnx writes one: a column per input, and a map of scores. Rome scores 5 for "far", an age for "near"."""
    cities = {"keys_strings": ["Köln", "Rome"], "values_floats": [0.0, 5.0], "domain": "ai.onnx.ml"}
    nodes = [
        helper.make_node("LabelEncoder", ["city"], ["code"], "encode", **cities),
        helper.make_node("Concat", ["code", "age"], ["both"], "concat", axis=1),
        helper.make_node("Softmax", ["both"], ["p"], "softmax"),
        helper.make_node("ZipMap", ["p"], ["scores"], "zip", domain="ai.onnx.ml", classlabels_strings=["far", "near"]),
    ]
    kinds = {"city": TensorProto.STRING, "age": TensorProto.FLOAT}
    inputs = [helper.make_tensor_value_info(name, kind, [None, 1]) for name, kind in kinds.items()]
    scores = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    outputs = [helper.make_value_info("scores", helper.make_sequence_type_proto(scores))]
    return _saved(tmp_path_factory.mktemp("pipeline") / "pipeline.onnx", nodes, inputs, outputs)


def _runs_alone(run):
    code = deployment.standalone(run._record).replace("< 5:", "< 0.01:")
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert float(done.stdout.split()[0]) > 0, done.stderr


def test_a_pipeline_takes_a_table_with_text_and_has_an_accuracy(pipeline):
    table = pd.DataFrame({"city": ["Rome", "Köln", "Rome", "Köln"], "age": [1, 2, 9, 3]})
    run = quick(pipeline, runtime="onnxruntime", data=table, labels=["far", "near", "near", "far"], batch=3)
    assert run.environment["inputs"] == {"city": "str[3, 1]", "age": "float32[3, 1]"}
    assert run.summary["accuracy"] == 0.75
    assert "encode" in run.layers["layer"].tolist()
    _runs_alone(run)


def test_a_pipeline_is_sent_to_the_runtime_that_loads_it_and_asks_for_text(pipeline):
    message = refusal(pipeline)
    assert message.endswith('onnxruntime can load it: pass runtime="onnxruntime".')
    assert "damaged" not in message
    assert 'data={"city": np.array([["text"]])}' in refusal(pipeline, runtime="onnxruntime")


def test_no_runtime_is_recommended_untried_or_for_a_fault_of_the_options(cnn, tmp_path, monkeypatch):
    def told(model):
        variant = {"runtime": "onnxruntime", "format": "onnx", "model": str(model)}
        with pytest.raises(Failure) as caught, alternatives.named_on_failure(variant):
            raise Refusal("It failed.", "Check it")
        return str(caught.value)

    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1])] for name in "xy"]
    unknown = _saved(tmp_path / "m.onnx", [helper.make_node("Unheard", ["x"], ["y"])], *ends)
    assert told(cnn) == "It failed. Check it."
    assert told(unknown) == "It failed. Check it. openvino cannot load it either."
    monkeypatch.setattr("nbprofile.worker.runtimes.installed_runtimes", lambda: ["onnxruntime"])
    assert "not installed there, so it was not tried" in told(unknown)


def test_openvino_takes_text_too(tmp_path):
    import openvino
    from openvino import opset13

    text = opset13.parameter([1, 2], openvino.Type.string, name="words")
    run = quick(openvino.Model([opset13.shape_of(text), text.output(0).get_node()], [text]), data=[["é", "bb"]])
    assert run.environment["inputs"] == {"words": "str[1, 2]"}


def test_tensorflow_takes_text_and_a_scalar(tmp_path):
    (tmp_path / "m.pbtxt").write_text("""
        node { name: "words" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
        node { name: "start" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
        node { name: "cut" op: "Substr" input: ["words", "start", "start"] attr { key: "T" value { type: DT_INT32 } } }
    """)
    data = {"words": [["Köln", "Rome"]], "start": 1}
    session = open_session(tmp_path / "m.pbtxt", tmp_path, runtime="tensorflow", data=data)
    session.call()
    assert session.feed.describe() == {"words:0": "str[1, 2]", "start:0": "int32[]"}


def test_an_input_that_is_no_tensor_is_refused_as_that(tmp_path):
    many = helper.make_tensor_sequence_value_info("many", TensorProto.FLOAT, None)
    count = helper.make_tensor_value_info("count", TensorProto.INT64, [])
    path = _saved(tmp_path / "m.onnx", [helper.make_node("SequenceLength", ["many"], ["count"])], [many], [count])
    assert "many is of the kind sequence" in refusal(path, runtime="onnxruntime")


def test_objects_are_stored_as_text_or_numbers_and_gaps_in_text_are_refused():
    stored = np.load(array_files.as_file({"a": np.array(["x", "yy"], object), "b": np.array([1, 2.5], object), "c": 3}))
    assert [stored[name].tolist() for name in "abc"] == [["x", "yy"], [1, 2.5], 3]
    with pytest.raises(nbprofile.Error, match="city in `data` mixes text with other values, such as nan"):
        array_files.as_file({"city": pd.Series(["Rome", np.nan])})


def test_a_setting_that_was_made_up_is_asked_for_and_can_be_given_alone(tmp_path):
    net = Network()
    x, sizes = net.input("x", [1, 12]), net.layer("Cast", "cast", net.input("scales", [2]), to=TensorProto.INT64)
    net.layer("Relu", "relu", net.layer("Reshape", "reshape", x, sizes, allowzero=1))
    model, both = models.save(net.finish("y", ["a", "b"]), tmp_path / "m.onnx"), ["openvino", "onnxruntime"]
    ways = [{"data": {"scales": [3, 4]}}, {}]
    result = quick_sweep(model, runtime=both, variants=ways)
    assert result.summary["error"][:2].tolist() == [None, None]
    for message in result.summary["error"][2:]:
        assert "scales float32[2], random from 0 to 1" in message
        assert 'data={"scales": [..., ...]}' in message
        assert "`batch`" not in message
    assert result.runs[0].environment["inputs_from_data"] == {"scales": "scales"}
    _runs_alone(result.runs[0])


@pytest.mark.parametrize(
    ("kind", "sizes"), [("Embedding", (50, 4)), ("Linear", (20, 4)), ("Conv1d", (1, 2, 400)), ("Conv2d", (1, 2, 3))]
)
def test_a_module_takes_the_shape_that_is_suggested_for_it(kind, sizes):
    import torch

    from nbprofile.worker.runtimes.torch import source

    module = getattr(torch.nn, kind)(*sizes)
    variant = {"label": "m", "scripted": False, "format": "module", "seed": 0}
    with pytest.raises(Failure) as caught:
        source.feed(source._of_module(module, variant), variant)
    variant["shapes"] = ast.literal_eval(re.search(r"shapes=(\{.*?\})", str(caught.value))[1])
    values = source.feed(source._of_module(module, variant), variant).values(0)["input"]
    assert module(torch.tensor(values)).shape[0] == 1
    assert values.shape[-1] != 224 or isinstance(module, torch.nn.Conv2d)


def test_an_embedding_bag_is_given_its_offsets():
    import torch

    ways = [{"data": {"offsets": [0, 3]}, "runtime": "openvino"}, {"shapes": {"input": [8], "offsets": [2]}}]
    result = quick_sweep(torch.nn.EmbeddingBag(10, 4), shapes={"input": [8]}, variants=ways)
    assert result.runs[0].environment["inputs"] == {"input": "int64[8]", "offsets": "int64[2]"}
    assert '"offsets": [..., ...]}' in result.summary["error"][1]
