"""Adding and removing machines loses neither settings nor results."""

import json
import os
import shutil
import subprocess
import sys
import warnings

import pytest

import nbprofile
from nbprofile import Error, machines
from nbprofile.hosts import registry
from tests.support.gated import restart
from tests.support.running import COMMAND, QUICK, files_holding, wait_for

pytestmark = pytest.mark.usefixtures("no_survey", "no_peaks", "worker_in_place")


def _remove_quietly(name):
    with warnings.catch_warnings(action="error"):
        machines.remove(name)


@pytest.fixture
def stranded(box, gated):
    """A job that has finished, uncollected, on a machine that was removed while it was down."""
    script = gated()
    job = nbprofile.submit(script.path, on="box")
    script.finish()
    box.stop()
    with pytest.warns(UserWarning, match=f"not collected: {job.id}. They stay in the list of jobs"):
        machines.remove("box")
    assert machines.list().empty
    assert job.status == "queued"
    assert "refused the connection" in job._dispatch.describe()["unreached"]
    box.start()
    return job


def test_a_removed_machines_result_is_collected_once_it_answers(stranded):
    assert stranded.result().runs[0].summary["machine"] == "box"
    assert stranded.status == "done"


def test_a_removed_machines_result_is_found_under_another_name_address_and_key(stranded, box, how, dot_ssh, tmp_path):
    (dot_ssh / "config").write_text(f"Host alias\nHostName 127.0.0.1\nPort {box.port}\nUser {box.user}\n")
    restart()
    machines.add("other", "alias", **{**how, "key": box.key.rename(tmp_path / "moved")})
    assert len(nbprofile.history()) == 1
    assert stranded.status == "done"
    _remove_quietly("other")
    assert not (box.home / ".nbprofile").exists()


def test_a_job_that_runs_on_a_host_with_the_same_home_is_not_taken_over(box, register, how, gated):
    script = gated()
    job = nbprofile.submit(script.path, on="box")
    script.await_start()
    registry.forget("box")
    (host,) = box.home.glob(".nbprofile/jobs/*/host")
    host.write_text("another-host")
    machines.add("twin", f"ssh://{box.target}", **how)
    with pytest.warns(UserWarning, match=rf"was left: it holds your jobs \({job.id}\)\.$"):
        machines.remove("twin")
    assert script.is_running


def test_a_batch_job_survives_a_failed_attempt_to_add_its_cluster_again(
    slurm, server, register, how, gated, empty_store
):
    how, script = {**how, "setup": f"export PATH={slurm}/bin:$PATH"}, gated()
    register(server, "far", **how, scheduler="slurm")
    job = nbprofile.submit(script.path, on="far:cpu")
    script.await_start()
    server.stop()
    with pytest.warns(UserWarning, match=job.id):
        machines.remove("far")
    with pytest.raises(Error, match="refused the connection"):
        machines.add("far", server.target, **how)
    server.start()
    assert nbprofile.jobs()[0].status == "running"
    script.finish()
    assert job.result().runs[0].summary["machine"] == "far:cpu"


def test_a_job_that_an_earlier_release_gave_up_is_found_again(box, how, cnn, tmp_path, empty_store):
    kept, changed = (shutil.copy(cnn, tmp_path / name) for name in ("kept.onnx", "changed.onnx"))
    job = nbprofile.submit([kept, changed], on="box", runtime="onnxruntime", **QUICK)
    wait_for(lambda: any('"end"' in path.read_text() for path in box.home.glob(".nbprofile/jobs/*/events.jsonl")))
    os.utime(changed)
    folder = empty_store / "jobs" / job.id
    state = json.loads((folder / "job.json").read_text())
    for variant in state["variants"]:
        variant["error"] = "The machine box was removed before its results were collected."
    known = {key: state["parts"][0][key] for key in ("machine", "node_type", "variants", "running")}
    shutil.rmtree(folder), folder.mkdir()
    (folder / "job.json").write_text(json.dumps({**state, "parts": [{**known, "folder": None, "log": []}]}))
    registry.forget("box")
    assert job.status == "failed"

    machines.add("other", box.target, **how)
    assert job.status == "done"
    whole, without_graph = job.result().runs
    assert "heavy" in whole.layers["layer"].tolist()
    assert without_graph.summary["latency_ms"] > 0
    assert len(without_graph.layers) > 0
    _remove_quietly("other")


def test_a_working_machines_settings_are_replaced_only_on_request_and_by_some_that_work(box, how):
    def cache_gb():
        (row,) = machines.list().itertuples()
        assert (row.state, row.python) == ("available", str(how["python"]))
        return row.cache_gb

    with pytest.raises(Error, match=r"box is already added, and this would change its cache_gb from 10.0 to 2.0\."):
        machines.add("box", box.target, **how, cache_gb=2)
    with pytest.raises(Error, match=r"its target from .* to me@127\.0\.0\.1:"):
        machines.add("box", f"me@127.0.0.1:{box.port}", **how)
    machines.add("box", box.target, **how)
    with pytest.raises(Error, match=r"/no/python on box is missing.* box keeps its earlier settings\."):
        machines.add("box", box.target, **{**how, "python": "/no/python"}, replace=True)
    assert cache_gb() == 10
    machines.add("box", box.target, **how, cache_gb=2, replace=True)
    assert cache_gb() == 2


def test_a_process_that_is_killed_while_it_tries_new_settings_leaves_the_working_ones(box, gated):
    before, set_up = registry.lookup("box"), gated()
    flags = ["--key", box.key, "--fingerprint", box.fingerprint, "--setup", f"sh {set_up.path}", "--replace"]
    with subprocess.Popen([*COMMAND, "machine", "add", "box", box.target, *flags]) as client:
        set_up.await_start()
        client.kill()
    assert registry.lookup("box") == before


def test_a_machine_whose_set_up_failed_is_added_again_with_better_settings(server, how):
    with pytest.raises(Error, match="is missing"):
        machines.add("box", server.target, **{**how, "python": "/no/python"})
    assert machines.list()["state"].tolist() == ["failed"]
    machines.add("box", server.target, **{**how, "python": sys.executable})
    assert machines.list()[["state", "python"]].values.tolist() == [["available", sys.executable]]


@pytest.mark.parametrize("password", ["hunter2", "hun,ter2", "hunter2:x", "hunter2@x", "22hunter2"])
def test_a_password_in_an_address_is_neither_echoed_nor_stored(password, gated, empty_store):
    address, script = f"me:{password}@127.0.0.1", gated()
    # Before the colon there may be a cluster's name, and after it a node type.
    registry.save(registry.Entry(registry.Machine("me", "local", scheduler="slurm"), "available"))
    for attempt in [
        lambda: machines.add("box", address),
        lambda: machines.add(address, "box"),
        lambda: machines.add("box", "me@127.0.0.1", jump=f"you@127.0.0.1:22,{address}"),
        lambda: machines.check(address),
        lambda: machines.remove(f"ssh://{address}:22"),
        lambda: machines.nodes(address),
        lambda: nbprofile.devices(address),
        lambda: nbprofile.submit(script.path, on=["local", address]),
    ]:
        with pytest.raises(Error, match=r"^An address cannot hold a password") as caught:
            attempt()
        assert "ter2" not in str(caught.value)
    assert not files_holding("ter2", empty_store)


@pytest.mark.quick
def test_an_address_that_is_no_text_is_not_echoed(cnn):
    wrapped = ("me:pw@127.0.0.1",)
    for attempt in [
        lambda: nbprofile.sweep(cnn, on=[wrapped]),
        lambda: nbprofile.rate(on=wrapped),
        lambda: nbprofile.devices(wrapped),
        lambda: machines.check(wrapped),
        lambda: machines.add(wrapped, "me@127.0.0.1"),
        lambda: machines.add("box", wrapped),
    ]:
        with pytest.raises(Error) as caught:
            attempt()
        assert ":pw" not in str(caught.value)


@pytest.mark.parametrize(
    "address", ["me@h:22", "ssh://me@h", "me@[::1]:22,you@h", "a@h:22, b@[fe80::1],c@h", "me@h:gpu"]
)
@pytest.mark.quick
def test_ports_and_jump_hosts_are_no_passwords(address):
    assert not registry.holds_password(address)
