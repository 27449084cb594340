import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbprofile.worker import outputs
from nbprofile.worker.inputs import Feed
from nbprofile.worker.protocol import Failure
from nbprofile.worker.shapes import Port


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
