"""A cancel reaches work wherever it waits, and the caller learns what really happened."""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import nbprofile
from nbprofile import machines
from nbprofile.hosts import registry
from nbprofile.hosts.host import host_of
from nbprofile.hosts.install import wheels
from tests.support.gated import Attended
from tests.support.running import COMMAND, is_alive, wait_for

# Less than any timeout that would end the wait by itself.
SOON_S = 8


def _connected(name="box"):
    host = host_of(registry.resolve(name))
    host.set_up(lambda text, fraction: None)
    return host.remote


def _cancel_while_paused(server, work):
    server.pause()
    received, task = server.received, Attended(work)
    wait_for(lambda: server.received > received)
    task.cancel()
    said = task.interruption(SOON_S)
    server.resume()
    return said


def _state(name="box"):
    return machines.list().set_index("name")["state"].get(name)


@pytest.mark.parametrize("connected", [False, True], ids=["at the greeting", "on an open connection"])
def test_a_submit_that_hangs_is_cancelled_and_starts_nothing(box, gated, connected):
    script = gated()
    if connected:
        _connected()
    assert _cancel_while_paused(box, lambda: nbprofile.submit(script.path, on="box")) == "Nothing was started."
    assert _state() == "available"
    assert _connected().remove_root().jobs == []
    assert nbprofile.jobs() == []
    assert not script.has_started


def test_a_submit_that_is_cancelled_at_its_last_upload_starts_nothing(box, gated):
    script = gated()
    task = Attended(lambda: nbprofile.submit(script.path, on="box"), cancel_at="sending files")
    assert task.interruption() == "Nothing was started."
    assert not list(box.home.glob(".nbprofile/jobs/*"))
    assert not script.has_started


def test_a_remove_that_hangs_is_cancelled_and_removes_nothing(box):
    _connected()
    assert _cancel_while_paused(box, lambda: machines.remove("box")) == "box was not removed."
    assert _state() == "available"
    assert _connected().link.call("exists", {"path": str(box.home / ".nbprofile/code")})


def test_a_check_that_hangs_is_cancelled_and_blames_nobody(box):
    assert _cancel_while_paused(box, lambda: machines.check("box")) == ""
    assert _state() == "available"


def test_an_add_that_is_cancelled_at_the_devices_adds_nothing(server, how, empty_store):
    task = Attended(lambda: machines.add("box", server.target, **how), cancel_at="listing devices")
    assert task.interruption().startswith("box was not added. What was put into ~/.nbprofile there stays")
    assert machines.list().empty


def test_a_cancelled_run_is_stopped_or_said_to_go_on(box, gated):
    reached, cut_off = gated(), gated()
    task = Attended(lambda: nbprofile.profile(reached.path, on="box"))
    reached.await_start()
    task.cancel()
    assert task.interruption() == "It was stopped."
    reached.await_end()
    assert nbprofile.jobs() == []

    task = Attended(lambda: nbprofile.profile(cut_off.path, on="box"))
    cut_off.await_start()
    box.stop()
    wait_for(lambda: "box: reconnecting" in task.shown)
    assert _state() == "failed"
    task.cancel()
    (job,) = nbprofile.jobs()
    assert task.interruption().startswith(f"The job {job.id} may still run on box. 127.0.0.1:{box.port} refused")
    box.start()
    assert (job.status, cut_off.is_running, _state()) == ("running", True, "available")


def test_cancelling_a_job_that_has_ended_there_changes_nothing(box, gated, tmp_path):
    good, bad = gated(), gated("trap 'exit 3' EXIT")
    jobs = [nbprofile.submit(script.path, on="box") for script in (good, bad)]
    good.finish(), bad.finish()
    for job in jobs:
        job.cancel()
    assert [job.status for job in jobs] == ["done", "failed"]
    assert jobs[0].result().runs[0].summary["exit_status"] == 0


def test_a_cancelled_password_prompt_leaves_the_job_and_the_machine_as_they_are(
    serve, register, how, gated, empty_store
):
    server, script = serve(password="hunter2"), gated()
    register(server, "box", python=how["python"])
    task = Attended(lambda: nbprofile.submit(script.path, on="box"))
    task.answers.put("hunter2")
    job = task.result()
    script.await_start()
    server.cut()
    for work, said in [(job.cancel, f"The job {job.id} may still run on box."), (lambda: machines.check("box"), "")]:
        task = Attended(work)
        wait_for(lambda task=task: task.questions)
        task.cancel()
        assert task.interruption(SOON_S).startswith(said)
        assert (job.status, _state(), script.is_running) in [(s, "available", True) for s in ("queued", "running")]


def _hanging_module(folder, name):
    """A module that starts a child, notes both their ids, and hangs. Returns a function that waits for those."""
    note = folder / "pids"
    (folder / f"{name}.py").write_text(
        "import os, subprocess\nchild = subprocess.Popen(['sleep', '100'])\n"
        f"print(os.getpid(), child.pid, file=open({str(note)!r}, 'w'), flush=True)\nchild.wait()"
    )
    return lambda: [psutil.Process(int(pid)) for pid in wait_for(lambda: note.exists() and note.read_text().split())]


def _await_end(processes):
    try:
        wait_for(lambda: not any(map(is_alive, processes)), seconds=SOON_S)
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_ctrl_c_ends_a_remote_pip(server, register, cnn, tmp_path, empty_store):
    # This pip stands for one that downloads for minutes, and the metadata for another version of the runtime.
    hanging = _hanging_module(tmp_path, "pip")
    (tmp_path / "openvino-1.dist-info").mkdir()
    (tmp_path / "openvino-1.dist-info/METADATA").write_text("Name: openvino\nVersion: 1")
    register(server, "box", setup=f"export PYTHONPATH={tmp_path}")
    with subprocess.Popen([*COMMAND, "run", cnn, "--on", "box"], stderr=subprocess.PIPE, text=True) as client:
        processes = hanging()
        client.send_signal(signal.SIGINT)
        assert client.wait(30) == 130
    _await_end(processes)
    wait_for(lambda: not list(server.home.glob(".nbprofile/tmp/*")))
    assert _state() == "available"


@pytest.mark.parametrize("what", ["a scheduler's command", "a set-up line", "uv"])
def test_a_cancel_ends_any_other_command(server, register, tmp_path, monkeypatch, empty_store, what):
    hanging, command = _hanging_module(tmp_path, "uv"), [sys.executable, str(tmp_path / "uv.py")]
    host = host_of(register(server, "box", setup=" ".join(command) if what == "a set-up line" else None))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("UV_INDEX_URL", tmp_path.as_uri())
    facts = {"python": "3.9.1", "system": "Linux", "architecture": "x86_64", "glibc": "2.31"}
    task = Attended(
        lambda: wheels.fetch("openvino", None, facts, "box") if what == "uv" else host.remote.execute(command)
    )
    processes = hanging()
    task.cancel()
    task.interruption(SOON_S)
    _await_end(processes)


@pytest.mark.parametrize("end", ["a cancel", "its client's death"])
def test_a_scripts_children_end_with_it_also_in_a_session_of_their_own(box, tmp_path, monkeypatch, end):
    # torchrun gives each of its processes a session, and timeout(1) makes a process group.
    hanging, script = _hanging_module(tmp_path, "child"), tmp_path / "train.sh"
    script.write_text(f"setsid -w {sys.executable} -I -S {tmp_path}/child.py; true")
    if end == "its client's death":
        monkeypatch.setenv("NBPROFILE_CAPTURE", "")
        with subprocess.Popen([*COMMAND, "run", script]) as client:
            processes = hanging()
            client.kill()
    else:
        job = nbprofile.submit(script, on="box")
        processes = hanging()
        job.cancel()
    _await_end(processes)
