"""ONNX models whose work is in the body of a loop or a branch. Each product there has STEP_FLOPS operations."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

STEP_FLOPS = 2 * 64 * 128 * 128
_SHAPE = [64, 128]
_node = helper.make_node


def _floats(name, shape=_SHAPE):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _model(nodes, inputs, outputs, **constants):
    constants["w"] = np.full((128, 128), 1 / 128, np.float32)
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "model", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _loop(name, start, trips, condition, output):
    """`condition` is the node that writes `again`."""
    scalars = (("i", TensorProto.INT64), ("go", TensorProto.BOOL), ("again", TensorProto.BOOL))
    i, go, again = (helper.make_tensor_value_info(name, kind, []) for name, kind in scalars)
    nodes = [_node("MatMul", ["a", "w"], ["b"], f"{name}.step"), condition]
    body = helper.make_graph(nodes, "body", [i, go, _floats("a")], [again, _floats("b")])
    return _node("Loop", [trips, "yes", start], [output], name, body=body)


def loop(trips):
    node = _loop("loop", "x", "trips", _node("Identity", ["go"], ["again"], "keep"), "y")
    return _model([node], [_floats("x")], [_floats("y")], trips=trips, yes=True)


def _branch(nodes):
    return helper.make_graph(nodes, "branch", [], [_floats("out")])


def _choice(taken):
    """Both branches call their result `out`."""
    skipped = _branch([_node("MatMul", ["x", "w"], ["p"], "skipped"), _node("MatMul", ["p", "w"], ["out"], "unused")])
    return [
        _node("ReduceSum", ["x"], ["total"], "sum", keepdims=0),
        _node("Greater", ["total", "zero"], ["positive"], "test"),
        _node("If", ["positive"], ["chosen"], "choice", then_branch=_branch(taken), else_branch=skipped),
    ]


def branch():
    nodes = _choice([_node("MatMul", ["x", "w"], ["out"], "taken")])
    return _model(nodes, [_floats("x")], [_floats("chosen")], zero=np.float32(0))


def mixed():
    """A loop of 20 in the branch that is taken, a loop that ends after 4 of its 1,000 trips, and a scan of 3."""
    inner = _loop("counted", "x", "twenty", _node("Identity", ["go"], ["again"], "keep"), "out")
    stopping = _loop("stopping", "chosen", "many", _node("Less", ["i", "three"], ["again"], "check"), "stopped")
    steps = [_node("MatMul", ["state", "w"], ["mixed"], "scan.step"), _node("Max", ["mixed", "row"], ["next"], "max")]
    body = helper.make_graph(steps, "body", [_floats("state"), _floats("row")], [_floats("next")])
    scan = _node("Scan", ["stopped", "rows"], ["y"], "scan", body=body, num_scan_inputs=1)
    constants = {"zero": np.float32(0), "twenty": 20, "many": 1000, "three": 3, "yes": True}
    inputs = [_floats("x"), _floats("rows", [3, *_SHAPE])]
    return _model([*_choice([inner]), stopping, scan], inputs, [_floats("y")], **constants)
