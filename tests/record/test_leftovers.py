"""`delete` removes the files that only the deleted runs needed."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import nbprofile
from nbprofile.api import stored
from nbprofile.dispatch.plans import plan_all
from nbprofile.request.request import make_request
from nbprofile.storage import files, leftovers, store
from tests.support.records import record
from tests.support.running import quick, refusal

ARRAY = "data/0123456789abcdef.npz"
INT8 = "int8/00112233aabbccdd/m-int8.xml"


def _made(name, age_s=0):
    path = files.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("content")
    for each in (path, path.parent):
        os.utime(each, (path.stat().st_mtime - age_s,) * 2)
    return path


def _stored(reference=None, notes=(), environment=None, **options):
    made = record([1.0])
    made.update(reference=reference and str(reference), notes=list(notes))
    made["options"].update({name: str(value) for name, value in options.items()})
    made["environment"].update(environment or {})
    store.save(made)
    return made["id"]


def _left(*folders):
    return {path for folder in folders for path in (files.home() / folder).glob("*")}


def test_an_upload_its_images_and_a_failed_runs_arrays_go_and_the_users_files_stay(cnn, empty_store, tmp_path):
    upload = shutil.copy(cnn, _made("uploads/0a1b2c3d/cnn.onnx"))
    (tmp_path / "images").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "images/a.png")
    run = quick(upload, runtime="onnxruntime", data=tmp_path / "images", preprocess="imagenet", labels=[1])
    needed = _left("data", "images", "uploads")
    assert {path.parent.name for path in needed} == {"data", "images", "uploads"}
    assert "does not exist" in refusal("absent.onnx", data=np.ones((2, 3)))
    nbprofile.delete(_stored())
    assert _left("data", "images", "uploads") == needed
    nbprofile.delete(run)
    assert not _left("data", "images", "uploads")
    assert (tmp_path / "images/a.png").exists()


@pytest.mark.quick
def test_a_file_stays_until_its_last_run_goes_even_if_that_is_damaged(empty_store):
    array = _made(ARRAY)
    first, damaged = _stored(data=array), _stored(data=array)
    path = empty_store / "runs" / f"{damaged}.nbprofile"
    path.write_bytes(path.read_bytes()[:-5])
    nbprofile.delete(first)
    assert array.exists()
    nbprofile.delete(damaged)
    assert not array.exists()


@pytest.mark.quick
def test_a_cell_and_what_it_printed_go_and_what_it_wrote_stays(empty_store):
    plain, writing = (_made(f"cells/{digit * 12}/cell.py") for digit in "ab")
    checkpoint = _made(f"cells/{'b' * 12}/checkpoint.pt")
    stored.delete(*(_stored(cell, environment={"output": "done"}) for cell in (plain, writing)))
    assert list(empty_store.glob("cells/*/*")) == [checkpoint]
    assert not plain.parent.exists()
    assert not list(empty_store.glob("private/*.txt"))


@pytest.mark.quick
def test_files_of_the_user_and_a_fresh_upload_are_left_alone(empty_store):
    kept = [_made(name, 1e6) for name in ("data/mine.npz", "images/0123456789abcdef.jpg", "outputs/0a1b2c3d/model.pt")]
    kept.append(_made("uploads/11111111/not-yet-run.onnx"))
    forgotten = _made("uploads/22222222/never-run.onnx", 1e6)
    nbprofile.delete(_stored(data=kept[0]))
    assert all(path.exists() for path in kept)
    assert not forgotten.exists()


@pytest.mark.parametrize(("kind", "stays"), [("quantized", True), ("not_calibrated", False)])
@pytest.mark.quick
def test_an_int8_file_stays_if_it_was_offered_to_ship(empty_store, kind, stays):
    model, only_tried = _made(INT8), _made("int8/ffffffffffffffff/m-int8.xml")
    said = stored.delete(_stored(notes=[{"kind": kind, "message": ""}], environment={"quantized_model": str(model)}))
    nbprofile.delete(_stored())
    assert model.exists() == any(str(model) in sentence for sentence in said) == stays
    assert not only_tried.exists()


def test_a_measurement_keeps_its_files_from_the_moment_that_it_makes_them(cnn, empty_store):
    unneeded, scratch = _made(ARRAY), files.folder("jobs") / "0a1b2c3d"
    scratch.mkdir()

    class DeletingMeanwhile(list):
        def __iter__(self):
            yield from super().__iter__()
            nbprofile.delete(_stored())

    request = make_request(cnn, {"data": np.ones((2, 3, 32, 32), "f")})
    ((_, variant),) = plan_all(DeletingMeanwhile([request]), scratch, lambda *_: None)
    assert not unneeded.exists()
    nbprofile.delete(_stored())
    assert os.path.exists(variant["data"])
    (scratch / leftovers.NEEDS).unlink()
    nbprofile.delete(_stored())
    assert not os.path.exists(variant["data"])


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.quick
def test_a_job_of_an_earlier_release_keeps_its_files_until_it_has_finished(empty_store, finished):
    array = _made(ARRAY)
    variant = {"heading": {"options": {"data": str(array)}}, "finished": finished}
    _made("jobs/0a1b2c3d/job.json").write_text(json.dumps({"variants": [variant]}))
    nbprofile.delete(_stored(data=array))
    assert array.exists() != finished
