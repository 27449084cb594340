"""Jobs that outlive their connection and their client."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import nbprofile
from nbprofile import Error, machines
from nbprofile.dispatch import jobs
from nbprofile.hosts.host import Host
from nbprofile.hosts.launcher import Seen
from tests.support.running import (
    COMMAND,
    QUICK,
    QUICK_FLAGS,
    command,
    files_holding,
    is_alive,
    quick,
    wait_for,
    workers_of,
)

pytestmark = pytest.mark.usefixtures("worker_in_place", "no_peaks")

LONG = {"seconds": 300}


def _supervisor(server):
    (path,) = wait_for(lambda: [path for path in server.home.glob(".nbprofile/jobs/*/pid") if path.read_text()])
    return psutil.Process(int(path.read_text()))


def _wait_for_event(server, name):
    wait_for(
        lambda: any(f'"{name}"' in path.read_text() for path in server.home.glob(".nbprofile/jobs/*/events.jsonl"))
    )


def _left_on(server):
    return list((server.home / ".nbprofile/jobs").iterdir())


def test_a_detached_job_is_collected_by_another_process(lab, cnn):
    started = command(
        "run", cnn, "--on", "lab", "--on", "local", *QUICK_FLAGS, "--env", "API_TOKEN=hunter2", "--detach"
    )
    (job,) = [job for job in nbprofile.jobs() if job.id == started.stdout.strip()]
    lab.cut()
    _wait_for_event(lab, "end")
    assert files_holding("API_TOKEN", os.environ["NBPROFILE_HOME"])
    assert not files_holding("hunter2", os.environ["NBPROFILE_HOME"], lab.home)

    comparison = job.result()
    assert comparison.summary["run"].tolist() == ["lab", "local"]
    assert comparison.layers["matched"].all()
    assert job.status == "done"
    assert f"lab: finished: run {comparison.runs[0].id}" in job.log
    assert not _left_on(lab)
    assert nbprofile.history()["id"].tolist().count(comparison.runs[0].id) == 1
    shown = json.loads(command("jobs", job.id, "--json").stdout)
    assert [row["latency_ms"] for row in shown["summary"]] == comparison.summary["latency_ms"].tolist()
    assert job.id in command("jobs").stdout


def test_one_host_never_measures_twice_at_once_and_cancel_ends_the_process(lab, cnn):
    remote = nbprofile.submit(cnn, on="lab", **LONG)
    supervisor = _supervisor(lab)
    processes = [supervisor, *workers_of(supervisor.pid)]
    local = nbprofile.submit(cnn, **QUICK)
    wait_for(lambda: "waiting for another measurement" in local.log)
    assert (wait_for(lambda: remote.status == "running"), local.status) == (True, "queued")
    with pytest.raises(Error, match="is still going on lab"):
        machines.remove("lab")

    assert command("jobs", remote.id, "--cancel").returncode == 0
    wait_for(lambda: not any(map(is_alive, processes)), seconds=5)
    assert remote.status == "cancelled"
    assert not _left_on(lab)
    with pytest.raises(Error, match="cancelled"):
        remote.result()
    assert local.result().summary["verdict"].tolist() == ["baseline"]


def test_a_run_survives_a_cut_connection(lab, cnn):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(quick, cnn, on="lab", seconds=1)
        workers_of(_supervisor(lab).pid)
        lab.cut()
        assert running.result().summary["machine"] == "lab"


def test_a_host_that_stays_away_keeps_the_job_for_later(lab, cnn, monkeypatch):
    monkeypatch.setattr(jobs, "RECONNECT_S", 0.5)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(quick, cnn, on="lab", seconds=0.5)
        workers_of(_supervisor(lab).pid)
        lab.refusing = True
        lab.cut()
        with pytest.raises(Error, match="collect it later with `nbprofile jobs") as caught:
            running.result()
    lab.refusing = False
    job = nbprofile.jobs()[0]
    assert job.id in str(caught.value)
    assert job.result().runs[0].summary["machine"] == "lab"


def test_a_job_is_collected_with_the_machines_new_key(lab, register, cnn, tmp_path):
    job = nbprofile.submit(cnn, on="lab", **QUICK)
    register(lab, key=lab.key.rename(tmp_path / "moved"))
    assert command("jobs", job.id).returncode == 0


def test_a_killed_remote_worker_loses_no_finished_run(lab, cnn):
    job = nbprofile.submit(cnn, on="lab", variants=[QUICK, {"rounds": 50}])
    _wait_for_event(lab, "finished")
    _supervisor(lab).kill()
    summary = job.result().summary
    assert summary["verdict"].tolist() == ["baseline", "failed"]
    assert summary["error"][1].startswith("On lab: The worker was killed")


def test_ctrl_c_ends_the_remote_worker(lab, cnn):
    with subprocess.Popen([*COMMAND, "run", cnn, "--on", "lab", "-t", "300"]) as client:
        supervisor = _supervisor(lab)
        processes = [supervisor, *workers_of(supervisor.pid)]
        client.send_signal(signal.SIGINT)
        try:
            assert client.wait(30) == 130
        finally:
            client.terminate()
    wait_for(lambda: not any(map(is_alive, processes)), seconds=1)
    assert not _left_on(lab)


def test_a_job_that_cannot_start_is_an_error_at_once():
    before = nbprofile.jobs()
    with pytest.raises(Error, match="does not exist"):
        nbprofile.submit("absent.onnx")
    assert nbprofile.jobs() == before


def test_what_a_worker_sends_is_only_data(cnn, tmp_path, monkeypatch):
    recorded, watch = [], Host.watch
    monkeypatch.setattr(Host, "watch", lambda *arguments: recorded.append(watch(*arguments)) or recorded[-1])
    quick(cnn)
    honest = b"".join(chunk for chunk, *_ in recorded)
    outside = str(tmp_path / "outside")

    def replay(events):
        monkeypatch.setattr(Host, "watch", lambda self, folder, offset: Seen(events[offset:], "gone"))
        return quick(cnn)

    named = json.dumps(dict.fromkeys(("id", "name", "outline", "folder"), f"../../../../../../../..{outside}"))[1:-1]
    run = replay(honest.replace(b'"variant": 0', f'"variant": 0, {named}'.encode()))
    assert (len(run.id), run.name) == (8, "cnn.onnx on CPU")
    assert not list(Path(outside).parent.glob("outside*"))
    for old, new in [(b'"variant": 0', b'"variant": 7'), (b'"latency_ms": [', b'"latency_ms": [NaN, '), (b"{", b"[{")]:
        with pytest.raises(Error, match="cannot be read"):
            replay(honest.replace(old, new))
