"""What jobs and machines say of themselves is true, and their files hold no secret."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import nbprofile
from nbprofile import Error, machines
from nbprofile.hosts import registry
from nbprofile.hosts.host import Host
from tests.support.gated import Attended
from tests.support.running import COMMAND, quick_sweep, wait_for


def test_a_job_says_how_many_parts_failed_and_why(box, serve, register, gated):
    down, script = serve(), gated()
    register(down, "down")
    down.stop()
    task = Attended(lambda: nbprofile.submit(script.path, on=["box", "down"]))
    job, problem = task.result(), f"1 of 2 parts failed. On down: 127.0.0.1:{down.port} refused the connection."
    assert [warning[: len(problem)] for warning in task.warnings] == [problem]
    script.finish()
    assert job.status == "done"
    assert problem in repr(nbprofile.jobs())
    assert [job._dispatch.describe()[key] for key in ("failed", "parts")] == [1, 2]


def test_a_job_whose_start_got_no_answer_is_not_called_failed(box, gated, monkeypatch):
    script, start = gated(), Host.start

    def start_unheard(*arguments):
        start(*arguments)
        box.stop()
        # As after a lost answer, the order is repeated.
        start(*arguments)

    monkeypatch.setattr(Host, "start", start_unheard)
    with pytest.warns(UserWarning, match="has started is not known yet"):
        job = nbprofile.submit(script.path, on="box")
    script.finish()
    box.start()
    assert len(job.result().runs) == 1


def test_a_local_half_that_ends_with_its_client_is_not_blamed_on_memory(box, how, gated, monkeypatch):
    monkeypatch.setenv("NBPROFILE_CAPTURE", "")
    here, there = gated(), gated()
    variants = [{"model": str(here.path), "on": "local"}, {"model": str(there.path), "on": "box"}]
    with subprocess.Popen([sys.executable, "-c", f"import nbprofile; nbprofile.sweep(variants={variants})"]) as client:
        here.await_start(), there.await_start()
        client.kill()
    here.await_end(), there.finish()
    errors = nbprofile.jobs()[0].result().summary["error"].tolist()
    assert errors[0].startswith("It ended with the kernel or command that started it.")
    assert errors[1] is None


def test_a_client_that_dies_while_connecting_leaves_the_machines_state(box):
    box.pause()
    with subprocess.Popen([*COMMAND, "machine", "check", "box"]) as client:
        wait_for(lambda: registry.lookup("box").state == "connecting")
        client.kill()
    assert machines.list()["state"].tolist() == ["available"]


@pytest.fixture
def no_openvino(server, register, how, tmp_path, monkeypatch, empty_store, no_peaks):
    """A machine with another version of OpenVINO, where pip and uv find only an empty index."""
    (tmp_path / "index").mkdir()
    (tmp_path / "openvino-1.dist-info").mkdir()
    (tmp_path / "openvino-1.dist-info/METADATA").write_text("Name: openvino\nVersion: 1")
    (tmp_path / "openvino.py").write_text("raise ImportError('not for this machine')")
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    monkeypatch.setenv("FORCE_COLOR", "1")
    register(server, "box", **how, setup=f"export PYTHONPATH={tmp_path} PIP_NO_INDEX=1 PIP_FIND_LINKS={tmp_path}/index")


def test_a_runtime_that_cannot_be_installed_fails_alone_and_in_plain_text(no_openvino, cnn):
    summary = quick_sweep(cnn, on="box", runtime=["openvino", "onnxruntime"]).summary
    assert summary["verdict"].tolist() == ["failed", "baseline"]
    assert summary["runtime"].tolist() == ["openvino", "onnxruntime"]
    assert summary["error"][0].startswith("Cannot fetch openvino for Python")
    assert "\x1b" not in summary["error"][0]
    assert machines.list()["state"].tolist() == ["available"]


def test_a_machine_without_openvino_passes_its_check_with_a_warning(no_openvino):
    steps = machines.check("box").set_index("step")
    assert steps.loc[["runtime", "devices"], "status"].tolist() == ["warning", "ok"]
    assert "onnxruntime" in steps.loc["runtime", "detail"]
    assert "Cannot fetch openvino" in steps.loc["runtime", "remedy"]
    assert machines.list()["state"].tolist() == ["available"]


def test_colour_codes_of_a_set_up_line_stay_out_of_its_error(server, register):
    register(server, setup=r"printf '\033[1;31mno such module\033[0m'; false")
    assert "failed on lab: no such module." in machines.check("lab").set_index("step").loc["Python", "detail"]


def test_what_a_script_prints_is_in_the_log_and_not_in_the_jobs_state(box, gated, empty_store):
    script = gated('echo "key: $KEY"; trap "exit 1" EXIT')
    job = nbprofile.submit(script.path, on="box", env={"KEY": "hunter2-abc"})
    wait_for(lambda: "box: key: hunter2-abc" in job.log)
    watching = Attended(job.result)
    wait_for(lambda: watching.shown)
    script.finish()
    with pytest.raises(Error, match="failed with exit status 1"):
        watching.result()
    folder = empty_store / "jobs" / job.id
    assert "hunter2" not in repr([watching.shown, job, job._dispatch.describe(), (folder / "job.json").read_text()])
    assert "box: key: hunter2-abc" in nbprofile.jobs()[0].log
    assert (folder / "log.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.quick
def test_an_earlier_releases_job_keeps_its_log_and_loses_its_secrets(empty_store):
    heading = {
        "id": "0" * 8,
        "options": {"args": ["--db-pass", "hunter2"]},
        "settings": {"model": "a", "machine": "local"},
    }
    variant = {"heading": heading, "error": "a failed with exit status 1. Its output ends:\nhunter2"}
    part = {"machine": {"name": "local", "target": "local"}, "variants": [0], "folder": None, "running": True}
    state = {"version": 1, "created": "2026-01-01T00:00:00+00:00", "cancelled": False, "variants": [variant]}
    path = empty_store / "jobs" / "12345678" / "job.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({**state, "parts": [{**part, "log": ["hunter2"]}]}))
    assert nbprofile.jobs()[0].status == "failed"
    assert "hunter2" not in path.read_text()
    assert nbprofile.jobs()[0].log == "local: hunter2"


def test_polling_a_quiet_job_neither_reads_nor_writes_its_files(box, gated, monkeypatch):
    job = nbprofile.submit(gated().path, on="box")
    wait_for(lambda: "running gated.sh" in job.log)
    opened, real_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *how, **more: opened.append(path) or real_open(path, *how, **more))
    assert {job.status for _ in range(20)} == {"running"}
    assert not [path for path in opened if job.id in path.parts]


def test_a_script_gets_only_a_gpu_that_the_scheduler_gave_to_its_job(tmp_path, monkeypatch):
    (tmp_path / "gpu.sh").write_text('echo "$CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"')
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    monkeypatch.setenv("NBPROFILE_CAPTURE", "")
    both = nbprofile.sweep(tmp_path / "gpu.sh", device=["cuda:0", "cuda:1"])
    assert both.runs[0].environment["output"] == "2 PCI_BUS_ID\n"
    assert "this job sees only cuda:0" in both.summary["error"][1]
