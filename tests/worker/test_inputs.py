import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbprofile.worker.inputs.feed import Feed
from nbprofile.worker.inputs.shapes import Port
from nbprofile.worker.measure import outputs
from nbprofile.worker.protocol import Failure

pytestmark = pytest.mark.quick


def _port(name, dims, dtype="float32"):
    return Port(name, dims, np.dtype(dtype))


TEXT = [_port(name, ["batch", "sequence"], "int64") for name in ("input_ids", "attention_mask", "token_type_ids")]
IMAGE = [_port("image", [1, 3, 4, 4])]
GRAPH = {
    "nodes": [
        {"op": "Cast", "inputs": ["input_ids"], "outputs": ["narrow"]},
        {"op": "Gather", "inputs": ["table", "narrow"], "outputs": ["y"]},
    ],
    "tensors": {"table": [4, [7, 16]]},
}


def _feed(ports, **variant):
    return Feed(ports, {"seed": 0, **variant}, GRAPH)


def _saved(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return str(tmp_path / "data.npz")


def test_text_inputs_are_valid():
    values = _feed([*TEXT, _port("lengths", ["batch"], "int32"), _port("position_ids", ["", ""], "int64")]).values(0)
    assert set(values["input_ids"].ravel()) == set(range(7))
    assert values["attention_mask"].tolist() == [[1] * 128]
    assert not values["token_type_ids"].any()
    assert values["lengths"].tolist() == [128]
    assert values["position_ids"].tolist() == [list(range(128))]


def test_one_shape_settles_the_dimensions_of_that_name():
    feed = _feed(TEXT, shapes={"input_ids": [4, 32]})
    assert list(feed.shapes.values()) == [[4, 32]] * 3
    assert feed.batch == 4


def test_batch_leaves_other_inputs_alone():
    assert _feed([*IMAGE, _port("anchors", [9, 4])], batch=5).shapes == {"image": [5, 3, 4, 4], "anchors": [9, 4]}


@pytest.mark.parametrize(
    ("dims", "batch", "shape"),
    [
        (["seq_len", "batch_size", 8], 3, [128, 3, 8]),
        ([50, "batch", 8], 4, [50, 4, 8]),
        (["seq", 1, 8], None, [128, 1, 8]),
        (["seq", 1, 8], 4, [128, 4, 8]),
    ],
)
def test_a_sequence_that_comes_first_is_not_taken_for_the_batch(dims, batch, shape):
    feed = _feed([_port("x", dims)], batch=batch)
    assert (feed.shapes["x"], feed.batch) == (shape, shape[1])


def test_indices_are_checked_against_the_axis_that_they_pick_from(tmp_path):
    node = {"op": "Gather", "inputs": ["x", "picks"], "outputs": ["y"], "attributes": {"axis": 1}}
    graph = {"nodes": [node], "tensors": {"x": [4, [1, 100, 8]]}}
    feed = Feed([_port("picks", [1], "int64")], {"seed": 0, "data": _saved(tmp_path, picks=np.array([99]))}, graph)
    assert feed.values(0)["picks"].tolist() == [99]


@pytest.mark.parametrize(
    ("ports", "variant", "expected"),
    [
        (
            [_port("image", ["N", "num_channels", "h", "w"])],
            {},
            'shapes={"image": (1, 3, 224, 224)} or --shapes "image[1,3,224,224]"',
        ),
        ([_port("audio", ["batch", "samples"])], {}, "audio[batch,samples] float32"),
        (TEXT, {"shapes": [1, 8]}, "must name them"),
        (TEXT, {"shapes": {"input_id": [1, 8]}}, "Did you mean input_ids"),
        (TEXT, {"shapes": {"input_ids": [1, 8], "attention_mask": [1, 9]}}, "given as 8 and as 9"),
        (IMAGE, {"shapes": [2, 3, 4, 4], "batch": 3}, "contradicts"),
        (IMAGE, {"shapes": [3, 4, 4]}, "Pass 4 dimensions"),
        (IMAGE, {"shapes": [2**40, 3, 2**40, 4]}, "of memory is free"),
    ],
)
def test_shapes_that_cannot_be_settled_are_refused(ports, variant, expected):
    with pytest.raises(Failure) as caught:
        _feed(ports, **variant)
    assert expected in str(caught.value)


def test_data_is_batched_and_repeats(tmp_path):
    samples = np.arange(3).reshape(3, 1, 1, 1) * np.ones((3, 4, 4))
    feed = _feed(IMAGE, data=_saved(tmp_path, arr_0=samples), batch=2)
    assert [feed.values(number)["image"][:, 0, 0, 0].tolist() for number in range(2)] == [[0, 1], [2, 0]]
    assert feed.values(0)["image"].dtype == np.float32


@pytest.mark.parametrize(
    ("ports", "arrays", "expected"),
    [
        (IMAGE, {"image": np.ones((2, 4, 4, 3))}, "Reshape or transpose"),
        (TEXT, {"input_ids": np.full((2, 5), 7)}, "embedding table has 7 rows"),
        (TEXT, {"input_ids": np.full((2, 5), 0.5)}, "fractions"),
        (TEXT, {"labels": np.ones(2)}, "no input of the model"),
    ],
)
def test_data_that_does_not_fit_is_refused(tmp_path, ports, arrays, expected):
    with pytest.raises(Failure, match=expected):
        _feed(ports, data=_saved(tmp_path, **arrays))


@given(st.integers(0, 2**32 - 1), st.integers(2, 9))
def test_a_larger_batch_starts_with_the_same_sample(seed, batch):
    small, large = (_feed(IMAGE, seed=seed, batch=size).values(0)["image"] for size in (1, batch))
    assert np.array_equal(small, large[:1])
    assert not np.array_equal(small, _feed(IMAGE, seed=seed ^ 1).values(0)["image"])


@given(st.integers(1, 50_000), st.floats(0, 1, exclude_max=True))
def test_a_sketch_shows_a_change_in_any_one_value(size, where):
    values = np.ones(size)
    changed = values.copy()
    changed[int(where * size)] += 3
    first, second = (outputs.fingerprints({}, {"y": each}, 1)[0]["outputs"][0]["sketch"] for each in (values, changed))
    assert np.linalg.norm(np.subtract(first, second)) == pytest.approx(3)


def test_empty_outputs_are_pointed_out():
    assert [note["kind"] for note in outputs.problems({"boxes": np.zeros((0, 4)), "n": np.zeros(1)})] == [
        "empty_output"
    ]


SPEECH = [
    _port("input", ["batch_size", "phonemes"], "int64"),
    _port("input_lengths", ["batch_size"], "int64"),
    _port("scales", [3]),
]
BAG = [_port("input", ["n"], "int64"), _port("offsets", ["batch"], "int64")]
MODULE = [_port("x", None), _port("extra", None)]
ROWS = np.arange(10).reshape(5, 2)


@pytest.mark.parametrize(
    ("ports", "arrays", "options", "shapes", "samples"),
    [
        (SPEECH, {"scales": [0.5, 1, 2]}, {"batch": 2}, [[2, 128], [2], [3]], 0),
        (SPEECH, {"input": ROWS, "input_lengths": [2] * 5, "scales": [0.5, 1, 2]}, {}, [[1, 2], [1], [3]], 5),
        (SPEECH, {"input": ROWS[:3], "scales": [0.5, 1, 2]}, {}, [[1, 2], [1], [3]], 3),
        ([*IMAGE, _port("speed", [1])], {"speed": 1.5}, {"batch": 2}, [[2, 3, 4, 4], [1]], 0),
        ([*IMAGE, _port("speed", [1])], {"speed": [1.5]}, {"batch": 2}, [[2, 3, 4, 4], [1]], 0),
        ([*IMAGE, _port("steps", [], "int64")], {"steps": 4}, {}, [[1, 3, 4, 4], []], 0),
        (
            [*IMAGE, _port("anchors", [5, 2])],
            {"image": np.ones((7, 3, 4, 4)), "anchors": ROWS},
            {},
            [[1, 3, 4, 4], [5, 2]],
            7,
        ),
        (BAG, {"offsets": [0, 3]}, {"shapes": {"input": [8]}}, [[8], [2]], 0),
        (BAG, {"input": [1, 2, 3, 4], "offsets": [0, 3]}, {}, [[4], [2]], 0),
        (
            [_port("dense", None), *BAG],
            {"dense": ROWS[:2], "input": [1, 2, 3], "offsets": [0, 1]},
            {},
            [[2, 2], [3], [2]],
            2,
        ),
        (MODULE, {"x": ROWS, "extra": [0.5, 1, 2]}, {}, [[1, 2], [3]], 5),
        (MODULE, {"x": ROWS, "extra": ROWS[:, 0]}, {}, [[1, 2], [1]], 5),
        (MODULE, {"x": ROWS, "extra": ROWS[:, 0]}, {"shapes": {"extra": [5]}}, [[1, 2], [5]], 5),
        (MODULE, {"extra": 0.5}, {"shapes": {"x": [4, 2]}}, [[4, 2], []], 0),
        ([_port("age", ["", 1]), _port("city", [""], "O")], {"age": [3, 4], "city": ["a", "b"]}, {}, [[1, 1], [1]], 2),
    ],
)
def test_data_holds_samples_or_whole_values_for_some_inputs(tmp_path, ports, arrays, options, shapes, samples):
    feed = _feed(ports, data=_saved(tmp_path, **arrays), **options)
    assert (list(feed.shapes.values()), feed.samples) == (shapes, samples)
    for name, values in arrays.items():
        fed = feed.values(0)[name]
        assert list(fed.shape) == feed.shapes[name]
        assert fed.ravel().tolist() == np.ravel(values)[: fed.size].tolist()
        if fed.size == np.size(values):
            assert np.array_equal(feed.of_samples(np.arange(feed.per_call) + feed.samples)[name], fed)


def test_made_up_inputs_are_named_and_the_settings_among_them_are_asked_for():
    feed = _feed(SPEECH)
    assert "scales random from 0 to 1" in feed.notes()[0]["message"]
    assert "input int64[1, 128]" in feed.remedy()
    assert 'data={"scales": [..., ..., ...]}' in feed.remedy()
    assert (feed.unreal_inputs(), _feed(TEXT).unreal_inputs()) == (["input", "scales"], ["input_ids"])


@pytest.mark.parametrize(
    ("port", "shape"),
    [
        (_port("input_ids", None, "int64"), (1, 128)),
        (_port("x", None, "int64"), (1, 128)),
        (_port("attention_mask", None), (1, 128)),
        (_port("attention_mask", ["batch", "total_sequence_length"], "int64"), (1, 256)),
        (_port("pixel_values", None, "int64"), (1, 3, 224, 224)),
        (_port("input_values", None), (1, 16000)),
        (_port("input_values", ["batch_size", "sequence_length"]), (1, 16000)),
        (_port("x", ["batch", 1, "num_samples"]), (1, 1, 16000)),
        (_port("input_features", ["batch_size", "feature_size", "encoder_sequence_length"]), (1, 80, 3000)),
        (_port("x", ["", "", "", 3]), (1, 224, 224, 3)),
        (_port("x", None)._replace(example=(1, 20)), (1, 20)),
    ],
)
def test_the_shape_that_is_suggested_fits_the_input(port, shape):
    with pytest.raises(Failure) as caught:
        _feed([port])
    assert f'shapes={{"{port.name}": {shape}}}' in str(caught.value)


def test_equal_text_has_equal_fingerprints_and_other_text_has_not():
    first, same, other = (
        outputs.fingerprints({"x": np.array([["é"]])}, {"y": np.array([label], object)}, 1)
        for label in ("cat", b"cat", "dog")
    )
    assert first == same != other
