"""Folders of images, and labels as people save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nbprofile import Error
from nbprofile.models.data import array_files, images, labels
from nbprofile.request.options import OPTIONS
from nbprofile.worker.inputs import arrays
from nbprofile.worker.inputs.feed import Feed
from nbprofile.worker.inputs.shapes import Port

pytestmark = pytest.mark.quick

NAMES = ["cat/a 1.png", "cat/b.png", "dog/c,d.png", "dog/é.png"]


def _fed(folder, dims, preprocess):
    checked = OPTIONS["preprocess"].check(preprocess)
    frame = images.frame_of("x", dims, checked.get("layout"))
    packed = images.pack(folder, frame, checked, lambda *_: None)
    variant = {"data": packed.path, "normalisation": images.normalisation(frame, checked), "seed": 0}
    return Feed([Port("x", dims, np.dtype("f"))], variant, None).values(0)["x"], packed


@pytest.mark.parametrize("dims", [[1, 3, 6, 8], [1, 6, 8, 3]])
def test_pixels_are_resized_laid_out_reordered_and_scaled(tmp_path, dims):
    Image.new("RGB", (50, 20), (10, 20, 30)).save(tmp_path / "a.png")
    values, _ = _fed(tmp_path, dims, ["mean=0,4,8", "scale=2", "channels=bgr"])
    assert list(values.shape) == dims
    assert np.moveaxis(values, dims.index(3), -1)[0, 5, 7].tolist() == [15, 8, 1]


def test_a_crop_keeps_the_middle_and_sixteen_bits_are_scaled(tmp_path):
    wide = np.zeros((40, 120), np.uint16)
    wide[:, 30:90] = 0x8000
    Image.fromarray(wide).save(tmp_path / "a.png")
    assert (_fed(tmp_path, [1, 1, 8, 8], {"crop": 1})[0] == 128).all()
    assert _fed(tmp_path, [1, 8, 8], {})[0][0, 0, 0] == 0


def test_unreadable_images_are_named_and_a_changed_one_is_read_again(tmp_path):
    for name in ("a.png", "b.jpg"):
        Image.effect_noise((64, 64), 50).save(tmp_path / name)
    whole = (tmp_path / "b.jpg").read_bytes()
    (tmp_path / "b.jpg").write_bytes(whole[: len(whole) // 2])
    for name in ("empty.png", "labels.csv", ".DS_Store"):
        (tmp_path / name).touch()
    (tmp_path / "gone.png").symlink_to("nowhere")
    assert _fed(tmp_path, [1, 3, 8, 8], {})[1][1:] == (["a.png"], ["b.jpg", "empty.png", "gone.png"])
    (tmp_path / "b.jpg").write_bytes(whole)
    assert len(np.load(_fed(tmp_path, [1, 3, 8, 8], {})[1].path)) == 2


@pytest.mark.parametrize(
    ("dims", "remedy"), [([1, 3, 8, 3], "layout"), ([1, 3, "h", "w"], "shapes"), ([1, 10], "no image")]
)
def test_an_input_that_leaves_doubt_is_refused(dims, remedy):
    with pytest.raises(Error, match=remedy):
        images.frame_of("x", dims, None)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed], ids=lambda save: save.__name__)
@pytest.mark.parametrize("order", "CF")
def test_samples_are_read_from_disk_as_they_were_saved(tmp_path, save, order):
    values = np.arange(60, dtype=">i4").reshape(5, 3, 4).copy(order)
    with (tmp_path / "data").open("wb") as file:
        save(file, values)
    assert (arrays.open_arrays(str(tmp_path / "data"))[np.array([4, 0])] == values[[4, 0]]).all()


def _read(tmp_path, content, names=NAMES, unreadable=()):
    (tmp_path / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return labels.read(str(tmp_path / "labels.csv"), tmp_path, names, unreadable, 4)


@pytest.mark.parametrize(
    "content",
    [
        "dog/é.png 3\ncat/a 1.png 7\ncat/b.png 0\ndog/c,d.png 3\nnot/here.png 5\n",
        '\ufefffile,label\r\na 1.png,7\r\nb.png,0\r\n"c,d.png",3\r\né.png,3\r\n\r\n',
        "My labels;\n;\nLabel;Bild\n7,0;C:\\data\\cat\\a 1.png\n0,0;b\n3,0;c,d\n3,0;é\n".encode("cp1252"),
        "\tname\tclass\n0\ta 1.png\t7\n1\tb.png\t0\n2\tc,d.png\t3\n3\té.png\t3\n".encode("utf-16"),
        'image,width,class_name,class_id\na 1.png,9,x,7\nb.png,9,y,0\n"c,d.png",9,z,3\né.png,9,z,3\n',
        "7.000000000000000000e+00\n0.0e+00\n3.0e+00\n3e0\n",
        ",0\n0,7\n1,0\n2,3\n3,3\n",
        'file,x,y,class\na 1.png,1,1,7\nb.png,1,2,0\n"c,d.png",1,3,3\né.png,1,4,3\n',
        "label\n7\n0\n3\n3\n",
        "7,0\n0,0\n3,0\n3,0\n",
        ",y\n0,7.0\n1,0.0\n2,3.0\n3,3.0\n",
    ],
)
def test_a_file_of_labels_reads_alike_however_it_was_saved(tmp_path, content):
    assert _read(tmp_path, content).numbers == [7, 0, 3, 3]
    assert _read(tmp_path, content, unreadable=[NAMES[1]]).numbers == [7, 3, 3]


def test_named_classes_are_numbered_in_order_with_those_of_absent_images(tmp_path):
    found = _read(tmp_path, "a 1.png;tabby cat\nb.png;tabby cat\nc,d.png;dog\né.png;dog\nother.png;ant\n")
    assert found == ([2, 2, 1, 1], ["ant", "dog", "tabby cat"])
    for name in ("bird", "cat", "dog"):
        (tmp_path / name).mkdir()
    assert labels.read("subfolders", tmp_path, NAMES, (), 4).numbers == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a 1.png,7\nb.png,0\n", "no class for 2 of the images"),
        ("b.png,1\nb.png,2\n", "two classes"),
        ("x.png,1\ny.png,1\nz.png,1\nw.png,1\n", "names no image"),
        ("a 1.png;1;2\nb.png;1;2\nc,d.png;1;2\né.png;1;2\n", "which column"),
        ("a 1.png;1\nb.png;n/a\nc,d.png;1\né.png;2\n", 'the class "n/a"'),
        ("1\n2\n3\n4\n5\n", "each of the 4 samples"),
        ("label\n1\n2\n3\n", "each of the 4 samples"),
        ("ant\nbee\ncat\ndog\neel\n", "each of the 4 samples"),
        ("id,label\n3,1\n1,1\n2,0\n0,0\n", "names no image"),
        ("1\n-1\n2\n3\n", 'the class "-1"'),
    ],
)
def test_labels_that_leave_doubt_are_refused(tmp_path, content, cause):
    with pytest.raises(Error, match=cause):
        _read(tmp_path, content)


@given(st.text('ab.png,;\t"\n 0129é', min_size=1, max_size=60))
def test_any_text_gives_a_label_per_sample_or_an_error(tmp_path_factory, text):
    try:
        assert len(_read(tmp_path_factory.getbasetemp(), text).numbers) == 4
    except Error:
        return


def test_numbered_images_are_not_labelled_by_an_index_or_by_a_doubtful_order(tmp_path):
    names = ["0.png", "10.png", "2.png", "3.png"]
    assert _read(tmp_path, ",file,label\n0,3.png,5\n10,2.png,6\n2,10.png,7\n3,0.png,8\n", names).numbers == [8, 7, 6, 5]
    assert _read(tmp_path, "0.png 1 cat\n10.png 10 dog\n2.png 2 eel\n3.png 1 cat\n", names).numbers == [1, 10, 2, 1]
    with pytest.raises(Error, match=r"10\.png may come before or after 2\.png"):
        _read(tmp_path, "1\n2\n3\n4\n", names)


def test_an_array_of_names_is_numbered_like_a_file_of_them(tmp_path):
    path = array_files.as_file(["dog, big", "cat", "cat"], "labels")
    assert labels.read(path, tmp_path, None, (), 3) == ([1, 0, 0], ["cat", "dog, big"])
