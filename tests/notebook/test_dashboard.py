"""The dashboard's forms, without a browser."""

import html
import re
import shutil
import threading
from types import SimpleNamespace

import ipywidgets
import pytest

import nbprofile
from nbprofile.hosts import registry
from nbprofile.record import store
from tests.support import models
from tests.support.records import run
from tests.support.running import wait_for


class Driver:
    def __init__(self):
        self.dashboard = nbprofile.dashboard()
        self.tabs = self.dashboard.children[1]

    def open(self, title):
        self.tabs.selected_index = self.tabs.titles.index(title)

    def all(self, kind, **traits):
        waiting, found = [self.tabs.children[self.tabs.selected_index]], []
        for widget in waiting:
            if "nbp-hidden" not in widget._dom_classes:
                waiting += getattr(widget, "children", ())
                alike = type(widget).__name__ == kind and all(getattr(widget, k) == v for k, v in traits.items())
                found += [widget] * alike
        return found

    def one(self, kind, **traits):
        return wait_for(lambda: self.all(kind, **traits))[0]

    def click(self, label):
        self.one("Button", description=label, disabled=False).click()

    def sees(self, words):
        def text():
            return html.unescape(re.sub("<[^>]*>", "", "".join(each.value for each in self.all("HTML"))))

        wait_for(lambda: words in text())
        return text()

    def choose_file(self, path, source="File"):
        self.one("ToggleButtons").value = source
        self.all("FilesMenu")[0].children[0].value = str(path)


@pytest.fixture
def user(empty_store):
    yield Driver()
    wait_for(lambda: not any(thread.name == "nbprofile dashboard" for thread in threading.enumerate()))


def test_a_file_is_browsed_to_reshaped_and_measured_as_the_python_says(user, cnn, tmp_path):
    assert isinstance(user.dashboard, ipywidgets.Widget)
    user.sees("nbp.profile('demo:resnet18'")
    (tmp_path / "sub").mkdir()
    shutil.copy(cnn, tmp_path / "sub/<b>.onnx")
    user.choose_file(tmp_path)
    user.one("Select").value = "sub/"
    user.one("Select").value = "<b>.onnx"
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
    user.one("Text", placeholder="--epochs 1").value = "--name 'a b'"
    user.click("Submit as a job")
    user.sees("Submitted the job")
    (job,) = nbprofile.jobs()
    wait_for(lambda: "got" in job.log)
    user.open("Jobs")
    wait_for(lambda: user.sees("running") and not user.all("Button", description="Cancel"))
    user.click("Log")
    user.sees("got ['--name', 'a b']")
    wait_for(lambda: not user.all("Button", description="Cancel"))
    user.click("Cancel job")
    user.sees("cancelled")
    assert job.status == "cancelled"


def test_a_model_is_tuned_and_its_advice_is_tried(user, tmp_path):
    user.choose_file(models.save(models.single("Relu", [1, 4]), tmp_path / "tiny.onnx"))
    user.one("Checkbox", description="Data, accuracy and tuning").value = True
    for label, text in {"Batch": "1, 64", "Streams": "1", "Rounds": "1", "Seconds": "0.05", "Latency": "20"}.items():
        user.one("Text", description=label).value = text
    user.sees("max_latency_ms=20")
    user.click("Tune")
    assert wait_for(lambda: user.dashboard.result).best().summary["batch"] == 64
    user.sees("core.compile_model")
    user.click("Try it")
    assert "The estimate was up to" in user.sees("Measured: it saves")


def test_ticking_other_runs_withdraws_the_question_about_deleting(user):
    for _ in range(2):
        store.save(run([1.0]))
    user.open("History")
    user.one("TickTable").ticked = [0]
    user.click("Delete")
    user.one("TickTable").ticked = [0, 1]
    assert user.all("Button", description="Yes, delete") == []


def test_a_result_is_in_the_notebook_and_in_python_before_it_shows(user, monkeypatch):
    kept, when_shown = [], []
    handle = SimpleNamespace(update=lambda bundle, raw: kept.append(bundle["text/html"]))
    monkeypatch.setattr("nbprofile.notebook.dashboard.display", lambda *_, **__: handle)
    user.dashboard._ipython_display_()
    store.save(run([1.0]))
    user.open("Results")
    user.one("Tab").observe(lambda _: when_shown.append((list(kept), user.dashboard.result)), "children")
    user.open("History")
    user.one("TickTable").ticked = [0]
    user.click("Open")
    ((outputs, result),) = wait_for(lambda: when_shown)
    assert "This was its last result" in outputs[0]
    assert result.id == nbprofile.history()["id"][0]
