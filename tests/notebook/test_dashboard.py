"""The dashboard's forms, without a browser."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import ipywidgets
import pytest

import nbprofile
from nbprofile.dispatch.model_files import digests_of
from nbprofile.hosts import registry
from nbprofile.storage import results, store
from tests.support import models
from tests.support.records import compared, kernel, record, run
from tests.support.running import QUICK, wait_for
from tests.support.widgets import driven_dashboard, saved_state, send


@pytest.fixture
def user(empty_store):
    with driven_dashboard() as driver:
        yield driver


def test_a_file_is_browsed_to_reshaped_and_measured_as_the_python_says(user, cnn, tmp_path):
    assert isinstance(user.dashboard, ipywidgets.Widget)
    user.sees("nbp.profile('demo:resnet18'")
    (tmp_path / "sub").mkdir()
    shutil.copy(cnn, tmp_path / "sub/<b>.onnx")
    user.choose_file(tmp_path)
    send(user.one("FileList"), name="sub/")
    send(user.one("FileList"), name="<b>.onnx")
    user.one("Text", value="1, 3, 32, 32").value = "2x3x16x16"
    user.one("Checkbox", description="Data, accuracy and tuning").value = True
    user.one("Text", description="Rounds").value = "1"
    user.one("Text", description="Seconds").value = "0,05"
    user.sees("shapes={'x': [2, 3, 16, 16]}")
    user.click("Run")
    result = wait_for(lambda: user.dashboard.result)
    assert result.environment["inputs"] == {"x": "float32[2, 3, 16, 16]"}
    user.sees("<b>.onnx on CPU")

    user.open("History")
    user.one("TickTable").ticked = [0]
    user.click("Delete")
    assert len(nbprofile.history()) == 1
    user.click("Yes, delete")
    user.sees("No run is stored yet")
    assert nbprofile.history().empty


def test_errors_appear_in_place(user, tmp_path):
    user.one("Text", description="Batch").value = "1, many"
    user.click("Run")
    user.sees('Batch cannot be "1, many"')
    user.one("Text", description="Batch").value = ""
    (tmp_path / "empty.onnx").touch()
    user.choose_file(tmp_path / "empty.onnx")
    user.sees("is empty (0 bytes)")
    user.click("Run")
    wait_for(lambda: user.sees("").count("is empty") == 2)
    assert user.dashboard.result is None


def test_only_what_exists_is_offered_and_no_machine_is_contacted(user, monkeypatch):
    monkeypatch.setattr("socket.create_connection", lambda *_, **__: pytest.fail("it connected"))
    seen = {
        "lab": {"devices": {"CPU": ["openvino"], "GPU": ["openvino"]}},
        "hpc": {"node_types": {"a": False, "b": True}},
    }
    for name, known in seen.items():
        registry.save(registry.Entry(registry.Machine(name, "me@127.0.0.1:9"), "available", **known))
    user.open("Machines")
    user.open("Profile")
    wait_for(lambda: "looking for" not in user.sees("hpc:b"))
    boxes = [box for box in user.all("Checkbox") if box.description.endswith("PU")]
    assert [box.description for box in boxes] == ["CPU", "CPU", "CPU", "GPU", "CPU", "GPU"]
    boxes[-1].value = user.one("Checkbox", description="ONNX Runtime").value = True
    shown = user.sees("{'device': 'GPU', 'runtime': 'openvino', 'on': 'lab'}")
    assert "{'device': 'GPU', 'runtime': 'onnxruntime'" not in shown


def test_a_script_is_submitted_followed_and_cancelled(user, tmp_path):
    (tmp_path / "slow.py").write_text("import sys, time\nprint('got', sys.argv[1:])\ntime.sleep(100)")
    user.choose_file(tmp_path / "slow.py", "Script")
    send(user.one("PrivateText"), value="--name 'a b' --key hunter2", typed_in="a view")
    user.sees("args=['--name', '<private:")
    user.click("Submit as a job")
    user.sees("Submitted the job")
    (job,) = nbprofile.jobs()
    wait_for(lambda: "got" in job.log)
    user.open("Jobs")
    wait_for(lambda: user.sees("running") and not user.all("Button", description="Cancel"))
    user.click("Log")
    user.sees("got ['--name', 'a b', '--key', 'hunter2']")
    assert "hunter2" not in saved_state()
    wait_for(lambda: not user.all("Button", description="Cancel"))
    user.click("Cancel job")
    user.sees("cancelled")
    assert job.status == "cancelled"


def test_a_model_is_tuned_and_its_code_is_shown(user, tmp_path):
    user.choose_file(models.save(models.single("Relu", [1, 4]), tmp_path / "tiny.onnx"))
    user.one("Checkbox", description="Data, accuracy and tuning").value = True
    typed = {"Batch": "1, 64", "Streams": "1", "Rounds": "1", "Seconds": "0.05", "Latency, ms": "20"}
    for label, text in typed.items():
        user.one("Text", description=label).value = text
    user.sees("max_latency_ms=20")
    user.click("Tune")
    assert wait_for(lambda: user.dashboard.result).best().summary["batch"] == 64
    user.sees("core.compile_model")


def test_ticking_other_runs_withdraws_the_question_about_deleting(user):
    for _ in range(2):
        store.save(run([1.0])._record)
    user.open("History")
    user.one("TickTable").ticked = [0]
    user.click("Delete")
    user.one("TickTable").ticked = [0, 1]
    assert user.all("Button", description="Yes, delete") == []


def test_a_result_is_in_the_notebook_and_in_python_before_it_shows(user, monkeypatch):
    kept, when_shown = [], []
    handle = SimpleNamespace(update=lambda bundle, raw: kept.append(bundle["text/html"]))
    monkeypatch.setattr("nbprofile.notebook.dashboard.saved_output.display", lambda *_, **__: handle)
    user.dashboard._ipython_display_()
    store.save(run([1.0])._record)
    user.open("Results")
    user.one("Tab").observe(lambda _: when_shown.append((list(kept), user.dashboard.result)), "children")
    user.open("History")
    user.one("TickTable").ticked = [0]
    user.click("Open")
    ((outputs, result),) = wait_for(lambda: when_shown)
    assert "This was its last result" in outputs[0]
    assert result.id == nbprofile.history()["id"][0]


def _save_relu(path, dims):
    return models.save(models.single("Relu", dims), path)


def test_a_file_that_is_exported_again_is_read_again_and_gains_no_shapes(user, tmp_path):
    user.choose_file(_save_relu(tmp_path / "m.onnx", [1, 3, 64, 64]))
    user.one("Text", value="1, 3, 64, 64")
    _save_relu(tmp_path / "m.onnx", [1, 3, 256, 256])
    user.comes_back()
    user.one("Text", value="1, 3, 256, 256")
    user.one("ToggleButtons").value = "Demo"
    _save_relu(tmp_path / "m.onnx", [1, 3, 8, 8])
    user.one("ToggleButtons").value = "File"
    user.one("Text", value="1, 3, 8, 8")
    assert "shapes=" not in user.sees("m.onnx")


def test_run_brings_the_form_up_to_date_with_what_it_measures(user, tmp_path):
    user.choose_file(_save_relu(tmp_path / "m.onnx", [1, 4]))
    user.one("Text", value="1, 4")
    user.type({"Rounds": "1", "Seconds": "0.05"})
    _save_relu(tmp_path / "m.onnx", [1, 6])
    user.click("Run")
    assert wait_for(lambda: user.dashboard.result).environment["inputs"] == {"x": "float32[1, 6]"}
    user.open("Profile")
    user.one("Text", value="1, 6")


def test_a_repaired_file_is_no_longer_called_damaged(user, tmp_path):
    (tmp_path / "m.onnx").touch()
    user.choose_file(tmp_path / "m.onnx")
    user.click("Run")
    wait_for(lambda: user.sees("").count("is empty") == 2)
    _save_relu(tmp_path / "m.onnx", [1, 4])
    user.comes_back()
    user.one("Text", value="1, 4")
    wait_for(lambda: "is empty" not in user.sees(""))


def test_new_files_are_listed_and_paths_outlast_a_change_of_folder(user, tmp_path, monkeypatch):
    for folder, size in (("first", 4), ("second", 6)):
        (tmp_path / folder).mkdir()
        _save_relu(tmp_path / folder / "m.onnx", [1, size])
        (tmp_path / folder / "x.npy").touch()
    monkeypatch.chdir(tmp_path / "first")
    user.choose_file("m.onnx")
    user.type({})
    user.field("a folder of images").value = "x.npy"
    Path("new.onnx").touch()
    user.comes_back()
    assert user.one("FileList", chosen="m.onnx").names == ["../", "m.onnx", "new.onnx"]
    user.sees("nbp.profile('m.onnx'")
    monkeypatch.chdir(tmp_path / "second")
    user.comes_back()
    assert f"data='{tmp_path}/first/x.npy'" in user.sees(f"'{tmp_path}/first/m.onnx'")
    user.one("Text", value="1, 4")


def test_hidden_fields_do_not_apply_and_the_python_is_what_each_button_calls(user):
    user.type({"Seconds": "7", "Accuracy, %": "1"})
    _, for_run, for_tuning = user.sees("min_accuracy=0.01,").replace(")", ",").split("import nbprofile")
    assert "nbp.profile(" in for_run
    assert "min_accuracy" not in for_run
    assert "nbp.tune(" in for_tuning
    user.type({"Accuracy, %": "101"})
    user.sees("Type a number from 0 to 100, in %.")
    user.one("Checkbox", description="Data, accuracy and tuning").value = False
    assert not any(word in user.sees("nbp.profile(") for word in ("seconds", "tune", "Accuracy"))


@pytest.mark.parametrize(
    ("shape", "batch", "expected"),
    [
        ("2, 3, 16, 16", "8", "The shape of x starts with 2, which Batch does not list."),
        ("1, 3, 16, 16", "8", "shapes={'x': [8, 3, 16, 16]}"),
        ("5, batch, 16, 16", "8", "shapes={'x': [5, 8, 16, 16]}"),
        ("2, 3, 16, 16", "2, 8", "{'batch': 8, 'shapes': {'x': [8, 3, 16, 16]}}"),
    ],
)
def test_the_batch_field_overwrites_no_size_that_was_typed(user, cnn, shape, batch, expected):
    user.choose_file(cnn)
    user.one("Text", value="1, 3, 32, 32").value = shape
    user.type({"Batch": batch})
    assert expected in user.sees("")


def test_ticked_runtimes_last_from_model_to_model(user, cnn):
    user.one("Checkbox", description="ONNX Runtime").value = True
    user.one("Checkbox", description="OpenVINO").value = False
    user.choose_file(cnn)
    assert "runtime='onnxruntime'" in user.sees("cnn.onnx")
    user.choose_file("missing.xml")
    assert "runtime='openvino'" in user.sees("ONNX Runtime cannot run this model.")
    user.choose_file(cnn)
    assert "runtime='onnxruntime'" in user.sees("cnn.onnx")


def test_training_is_offered_only_while_each_ticked_runtime_can_train(user):
    user.one("Checkbox", description="PyTorch").value = True
    assert user.all("Checkbox", description="Time a training step") == []
    user.one("Checkbox", description="OpenVINO").value = False
    user.one("Checkbox", description="Time a training step").value = True
    user.sees("mode='train'")
    user.one("Checkbox", description="OpenVINO").value = True
    assert "mode=" not in user.sees("runtime=['torch', 'openvino']")


def _store_with_advice(path, **settings):
    """A run that spends its time outside its layers. Under load, a measured one need not show that."""
    built = record([1.0], [kernel("a", 0.01, "Relu")], **settings)
    built["options"].update(QUICK, threads=1)
    store.save({**built, "reference": str(path), "file_digests": digests_of([path])})


def test_a_comparisons_advice_is_tried(user, tmp_path):
    path = _save_relu(tmp_path / "tiny.onnx", [1, 4])
    for runtime in ("openvino", "onnxruntime"):
        _store_with_advice(path, runtime=runtime)
    user.open("History")
    user.one("TickTable").ticked = [0, 1]
    user.click("Compare")
    user.click("Try it")
    assert ", it saves" in user.sees("With batch=8")


def test_advice_is_not_tried_on_another_model(user, tmp_path):
    path = _save_relu(tmp_path / "tiny.onnx", [1, 4])
    _store_with_advice(path)
    user.open("History")
    user.one("TickTable").ticked = [0]
    user.click("Open")
    wait_for(lambda: user.all("Explorer"))
    assert f"nbp.sweep(\n    '{path}'," in user.one("Button", description="Try it").tooltip
    _save_relu(path, [1, 6])
    user.click("Try it")
    user.sees("tiny.onnx has changed since run")
    assert len(nbprofile.history()) == 1


def test_history_lists_sweeps_and_damaged_runs_and_names_what_it_deletes(user, empty_store):
    first, second, failed = record([1.0]), record([2.0], device="GPU"), record([1.0], device="NPU")
    sweep = compared(first, second, {**failed, "error": "No NPU answers."})
    for each in sweep.runs:
        store.save(each._record)
    results.save(sweep._entries)
    (empty_store / "runs/0badf11e.nbprofile").write_text("cut short")
    user.open("History")
    user.sees("0badf11e.nbprofile")
    table = user.one("TickTable")
    table.ticked = [2]
    user.click("Open")
    user.sees("No NPU answers.")
    assert table.ticked == []

    user.open("History")
    table.ticked = [2, 3]
    user.click("Delete")
    question = user.sees("Delete 3 runs for good?")
    assert all(named in question for named in (f"m ({first['id']}, ", f"m ({second['id']}, ", "Damaged run (0badf11e)"))
    user.click("Yes, delete")
    user.sees("No run is stored yet")


def test_a_tick_outlasts_an_update_that_comes_before_it_is_handled(empty_store):
    with driven_dashboard() as user:
        first, second = (user.one("Checkbox", description=title) for title in ("ONNX Runtime", "PyTorch"))
        with first.hold_trait_notifications():
            first.value = True
            second.value = True
        assert (first.value, second.value) == (True, True)
        user.sees("'onnxruntime'")
