import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbprofile.analysis.layers.attribution import attribute
from tests.support.records import chain, compared, kernel, record

pytestmark = pytest.mark.quick


def _layers(first, second, graphs=(None, None)):
    both = compared(record([9.0] * 3, first, graph=graphs[0]), record([9.0] * 3, second, graph=graphs[1], device="GPU"))
    layers = both.layers
    return (layers[layers["run"] == label].set_index("group") for label in ("CPU", "GPU"))


def test_groups_are_the_smallest_that_both_runs_respect():
    base, other = _layers(
        [kernel("a b", 1.0), kernel("c", 2.0), kernel("d", 3.0)],
        [kernel("a", 1.0), kernel("b c", 4.0), kernel("d", 0.5, "Reorder", inserted=True), kernel("d", 3.0)],
    )
    assert base["sources"].tolist() == [["a", "b", "c"], ["d"]]
    assert other["delta_ms"].tolist() == [2.0, 0.5]


@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=12))
def test_groups_end_exactly_where_both_runs_end_a_kernel(cuts):
    def fused(side):
        names = "n0" + "".join(f"{'|' if cut[side] else ' '}n{number}" for number, cut in enumerate(cuts, 1))
        return [kernel(part, 1.0 + position) for position, part in enumerate(names.split("|"))]

    base, other = _layers(fused(0), fused(1))
    assert len(base) == 1 + sum(map(all, cuts))
    assert other["time_ms"].sum() == sum(each["time_ms"] for each in fused(1))
    assert base["sources"].tolist() == other["sources"].tolist()


def test_added_and_removed_layers_are_unmatched_and_never_zero():
    base, other = _layers(
        [kernel(name, 1.0) for name in ("a", "gone", "b", "c")], [kernel(name, 2.0) for name in ("a", "b", "new", "c")]
    )
    assert other["matched"].to_dict() == {"a": True, "gone": False, "b": True, "c": True, "new": False}
    assert math.isnan(base.loc["new", "time_ms"])
    assert math.isnan(other.loc["gone", "time_ms"])
    assert other.loc[["gone", "new"], "delta_ms"].tolist() == [-1.0, 2.0]


def test_layers_that_replace_one_match_it_by_its_tensor():
    quantized = chain(["a", "q", "b_int", "b_scale", "c"], {"q": "DynamicQuantizeLinear", "b_scale": "Mul"})
    quantized["nodes"][3]["outputs"] = quantized["nodes"][4]["inputs"] = ["b.out"]
    kernels = [kernel("a q", 1.0), kernel("b_int", 1.0), kernel("b_scale", 0.5), kernel("c", 1.0)]
    _, other = _layers([kernel(name, 3.0) for name in "abc"], kernels, (None, quantized))
    assert other["time_ms"].to_dict() == {"a": 1.0, "b": 1.5, "c": 1.0}


def test_unrelated_models_are_compared_by_op_type_and_say_so():
    both = compared(
        record([3.0] * 3, [kernel("a", 1.0), kernel("b", 2.0)]),
        record([9.0] * 3, [kernel("x", 5.0), kernel("y", 4.0, "MatMul")], model="other.onnx"),
    )
    assert both.layers.query("run == 'other.onnx'")[["group", "delta_ms"]].values.tolist() == [
        ["Conv", 2.0],
        ["MatMul", 4.0],
    ]
    assert not both.layers["matched"].any()
    assert "unrelated_models" in both.advice["kind"].tolist()


def test_differences_within_the_spread_of_the_rounds_are_marked():
    def kernels(factor):
        jumpy = kernel("jumpy", 2.0 * factor, rounds_ms=[factor, 2.0 * factor, 3.0 * factor])
        return [kernel("steady", 2.0 * factor), jumpy]

    assert [*_layers(kernels(1), kernels(1.5))][1]["within_noise"].to_dict() == {"steady": False, "jumpy": True}


def _raw(op, origins, reads, **more):
    names = origins.split()
    return {"name": (names or [op])[0], "op": op, "origins": names, "inserted": not names, "reads": reads, **more}


def test_a_convolution_that_no_kernel_names_goes_to_the_one_that_computes_it():
    graph = chain(["conv", "bn", "relu", "pool"], {"bn": "BatchNormalization", "relu": "Relu", "pool": "MaxPool"})
    kernels = [_raw("Reorder", "", []), _raw("Convolution", "Multiply_7657 bn relu", [0]), _raw("Pooling", "pool", [1])]
    assert [(each["layer"], each["sources"], each["inserted"]) for each in attribute(kernels, graph)] == [
        ("conv (Reorder)", ["conv"], True),
        ("conv", ["conv", "bn", "relu"], False),
        ("pool", ["pool"], False),
    ]


def test_a_generated_name_is_not_taken_for_a_layer_that_starts_alike():
    graph = chain(["Add", "norm"], {"Add": "Add", "norm": "LayerNormalization"})
    found = attribute([_raw("Eltwise", "Add", []), _raw("MVN", "Add_771 MVN_29", [0])], graph)
    assert [each["sources"] for each in found] == [["Add"], ["norm"]]


@pytest.mark.parametrize(("writes", "owner"), [(["token_1"], 0), (["first.out"], 1)])
def test_an_unnamed_activation_belongs_before_it_unless_that_kernel_writes_its_own_tensor(writes, owner):
    graph = chain(["first", "relu", "second"], {"relu": "Relu"})
    kernels = [_raw("Conv", "first.out_nchwc", [], writes=writes), _raw("Conv", "second", [0], writes=["second.out"])]
    assert "relu" in attribute(kernels, graph)[owner]["sources"]


def _network(pattern, widths, op="Conv"):
    """Layers of these widths, each with an activation, named by their positions."""
    kinds = [kind for _ in widths for kind in (op, "Relu")]
    names = [pattern.format(number=number, op=kind) for number, kind in enumerate(kinds)]
    graph = chain(names, dict(zip(names, kinds, strict=True)))
    for node, width in zip(graph["nodes"][::2], widths, strict=True):
        node["inputs"].append(f"{node['name']}.weight")
        graph["tensors"][node["inputs"][1]] = [4, [width, 8]]
    kernels = [kernel(" ".join(names[2 * n : 2 * n + 2]), float(width), op) for n, width in enumerate(widths)]
    return record([9.0] * 3, kernels, graph=graph)


@pytest.mark.parametrize("pattern", ["{op}_{number}", "/{number}/{op}", "node_{op}_{number}"])
def test_a_layer_added_among_numbered_names_shifts_no_other(pattern):
    layers = compared(_network(pattern, [1, 2, 3, 4]), _network(pattern, [1, 9, 2, 3, 4])).layers[1::2]
    assert layers[["delta_ms", "matched"]].values.tolist() == [[0, True]] * 4 + [[9, False]]


def test_a_renamed_model_is_still_the_same_one():
    assert (
        compared(_network("{op}{number}", [1, 2, 3]), _network("net/{op}{number}", [1, 2, 3])).layers["matched"].all()
    )


@pytest.mark.parametrize(("widths", "op"), [([1, 2, 3], "Gemm"), ([5, 6, 7, 8], "Conv")])
def test_shared_activations_and_numbers_do_not_make_models_related(widths, op):
    both = compared(_network("/{number}/{op}", [1, 2, 3]), _network("/{number}/{op}", widths, op))
    assert "unrelated_models" in both.advice["kind"].tolist()


def test_a_depthwise_convolution_that_no_kernel_names_was_fused_into_the_one_before_it():
    names = ["expand", "expand.bn", "depthwise", "depthwise.bn", "project", "project.bn"]
    graph = chain(names, dict.fromkeys(names[1::2], "BatchNormalization"))
    kernels = [
        {"name": name, "op": "Convolution", "origins": ["Multiply_1", name], "inserted": False, "reads": reads}
        for name, reads in (("expand.bn", []), ("project.bn", [0]))
    ]
    assert [(each["layer"], each["sources"]) for each in attribute(kernels, graph)] == [
        ("expand", names[:4]),
        ("project", names[4:]),
    ]
