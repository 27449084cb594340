import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbprofile import Error
from nbprofile.dispatch.plans import _resolve_files
from nbprofile.request.options import OPTIONS
from nbprofile.request.request import condense, expand, make_request, single_request

pytestmark = pytest.mark.quick

_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("name", "given_as", "expected"),
    [
        ("device", "hetero:gpu, cpu", "HETERO:GPU,CPU"),
        ("device", "CUDA:0", "cuda:0"),
        ("shapes", "a[1,128], b:0[1, 128]", {"a": [1, 128], "b:0": [1, 128]}),
        ("shapes", "[1,3,224,224]", [1, 3, 224, 224]),
        ("shapes", {"a": np.zeros((2, 3)).shape}, {"a": [2, 3]}),
        ("batch", np.int64(8), 8),
        ("precision", "FP16", "fp16"),
        ("config", ["A=b=c", "D=1"], {"A": "b=c", "D": "1"}),
        ("cut_at", "a,b", ["a,b"]),
    ],
)
def test_options_are_read_as_people_write_them(name, given_as, expected):
    assert make_request(None, {name: given_as}).options[name] == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"devcie": "CPU"}, "Did you mean device"),
        ({"batch": 1.5}, "whole number"),
        ({"batch": True}, "whole number"),
        ({"seconds": float("nan")}, "positive number"),
        ({"shapes": "a[1,-1]"}, "whole number"),
        ({"shapes": "a[1,2"}, "name\\[1,128\\]"),
        ({"hint": "fast"}, "latency, throughput"),
        ({"seconds": 5, "timeout": 2}, "Raise `timeout`"),
        ({"files": "/no/such/file"}, "There is no /no/such/file"),
        ({"device": ["CPU", "GPU"]}, "Use `sweep`"),
    ],
)
def test_bad_options_name_their_remedy(options, expected):
    with pytest.raises(Error, match=expected):
        single_request(None, options)


@given(st.sampled_from(sorted(OPTIONS)), _VALUES)
def test_any_value_is_refused_cleanly_or_is_stable(name, value):
    try:
        options = make_request(None, {name: value}).options
    except Error:
        return
    assert repr(make_request(None, options).options) == repr(options)


def test_a_bad_env_is_not_echoed():
    with pytest.raises(Error) as caught:
        make_request(None, {"env": "hunter2"})
    assert "hunter2" not in str(caught.value)


def test_lists_make_a_grid_for_each_variant():
    requests = expand(["a", "b"], {"batch": [1, 8], "shapes": [1, 3]}, [{}, {"model": "c", "batch": 2}])
    assert [(each.model, each.options["batch"]) for each in requests] == [
        ("a", 1),
        ("a", 8),
        ("b", 1),
        ("b", 8),
        ("c", 2),
    ]
    assert requests[0].options["shapes"] == [1, 3]


def test_only_a_list_of_dicts_is_an_axis_of_config():
    assert len(expand("m", {"config": [{"A": 1}, {"A": 2}], "env": ["B=1", "C=2"]}, None)) == 2


@pytest.mark.parametrize(
    ("options", "variants", "expected"),
    [
        ({"batch": []}, None, "empty list"),
        ({}, {"batch": 1}, "list of dicts"),
        ({"batch": range(1, 5000)}, None, "hours"),
    ],
)
def test_sweeps_that_make_no_sense_are_refused(options, variants, expected):
    with pytest.raises(Error, match=expected):
        expand("m", options, variants)


def test_a_config_value_that_names_one_of_the_files_becomes_its_path():
    resolved = _resolve_files({"CONFIG_FILE": "kernels.xml", "OTHER": "YES"}, ["/home/me/gpu/kernels.xml"])
    assert resolved == {"CONFIG_FILE": "/home/me/gpu/kernels.xml", "OTHER": "YES"}


@given(st.lists(st.tuples(st.sampled_from(["CPU", "GPU"]), st.sampled_from([None, 1, 8])), min_size=1, max_size=6))
def test_condensed_points_expand_to_themselves(pairs):
    points = [{"device": device, **({"batch": batch} if batch else {})} for device, batch in pairs]
    options = condense(points)
    variants = options.pop("variants", None)
    assert expand(None, options, variants) == [make_request(None, point) for point in points]


def test_a_grid_is_condensed_to_lists():
    points = [{"on": on, "batch": batch, "seed": 1} for batch in (1, 8) for on in ("local", "lab")]
    assert condense(points) == {"seed": 1, "batch": [1, 8], "on": ["local", "lab"]}
