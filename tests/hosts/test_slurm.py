"""A real Slurm with three node types, from its login node and through SSH."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import nbprofile
from nbprofile import Error, machines
from nbprofile.hosts import registry
from nbprofile.hosts.schedulers import node_types
from nbprofile.hosts.schedulers.base import Answer
from nbprofile.hosts.schedulers.slurm import Slurm, parse_nodes
from tests.support.running import command, quick_sweep, wait_for
from tests.support.slurm import started_slurm


@pytest.fixture
def hpc(slurm, tmp_path, worker_in_place):
    def add(**settings):
        settings = {"scheduler": "slurm", "dir": str(tmp_path / "100% 'x' $(y)"), **settings}
        registry.save(registry.Entry(registry.make("hpc", "local", settings), "available"))

    add()
    return add


@pytest.fixture(scope="module")
def sleeper(tmp_path_factory):
    path = tmp_path_factory.mktemp("script") / "sleep.py"
    path.write_text("import time\nprint('epoch 1 of many')\ntime.sleep(300)\n")
    return path


@pytest.fixture(scope="module")
def overdue(sleeper, tmp_path_factory):
    """A job past its wall time, and its environment. Slurm checks every 30 s, so an early test asks for this too."""
    folder = tmp_path_factory.mktemp("overdue")
    with started_slurm() as own:
        environment = {"PATH": f"{own}/bin:{os.environ['PATH']}", "NBPROFILE_HOME": str(folder / "store")}
        with mock.patch.dict(os.environ, environment):
            settings = {"scheduler": "slurm", "dir": str(folder / "there"), "walltime": "5m"}
            registry.save(registry.Entry(registry.make("hpc", "local", settings), "available"))
            job = nbprofile.submit(sleeper, on="hpc:gpu")
            wait_for(lambda: "epoch 1 of many" in job.log)
            (number,) = _slurm("squeue", "-h", "-t", "running", "-o", "%i")
            _slurm("scontrol", "update", f"JobId={number}", "EndTime=now+1")
        yield job, environment


def _slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.quick
def test_sinfo_is_read_with_its_partitions_and_gpus():
    nodes = parse_nodes(
        "g1|long|mix|64|512000|gpu:a100:4(S:0-1)|ib\ng1|gpu|mix|64|512000|gpu:a100:4(S:0-1)|ib\nc1|main*|idle*|8|1|(null)|(null)\n"
    )
    assert [tuple(node) for node in nodes] == [
        ("g1", False, True, 64, 500.0, 4, ("ib",), ("long", "gpu"), ("a100",)),
        ("c1", False, False, 8, None, 0, (), ("main",), ()),
    ]
    machine = registry.Machine("hpc", "local", cores=8)
    words = Slurm().submit_command(machine, node_types.place(nodes, "ib", machine), "job", "/folder")
    assert {"--constraint=ib", "--partition=long", "--gres=gpu:1", "--cpus-per-task=8"} <= set(words)


@pytest.mark.parametrize("kept", ["CoreSpecCount=2 ThreadsPerCore=2", "CPUSpecList=0,5-7 ThreadsPerCore=2"])
@pytest.mark.quick
def test_the_cores_kept_for_the_system_are_counted_where_an_older_slurm_does_not(kept):
    printed = {"sinfo": "n|main*|idle|16|2048|(null)|(null)", "scontrol": f"NodeName=n CPUTot=16 {kept}"}
    (node,) = Slurm().nodes(lambda command: Answer(0, printed[command[0]], ""), None)
    assert node.cores == 12


@pytest.mark.usefixtures("overdue")
def test_a_crlf_script_is_compared_on_two_node_types_across_a_restart(slurm, tmp_path):
    assert command("machine", "add", "hpc", "local").returncode == 0
    types = json.loads(command("machine", "nodes", "hpc", "--json").stdout)
    assert [(row["node_type"], row["nodes"], row["cores"]) for row in types] == [("cpu", 1, 2), ("gpu", 1, 2)]
    script = tmp_path / "train.py"
    script.write_bytes(
        b"\xef\xbb\xbf#!/usr/bin/env python\r\nimport os, sys\r\nprint(os.environ['SLURMD_NODENAME'], sys.argv[1:])\r\n"
    )

    _slurm("scontrol", "update", "PartitionName=batch", "State=DOWN")
    try:
        job_id = command(
            "run", script, "--on", "hpc:cpu", "--on", "hpc:gpu", "--detach", "--", "--lr", "$(a b)"
        ).stdout.strip()
        (job,) = [job for job in nbprofile.jobs() if job.id == job_id]
        assert (job.status, _slurm("squeue", "-h", "-o", "%T")) == ("queued", ["PENDING"] * 2)
    finally:
        _slurm("scontrol", "update", "PartitionName=batch", "State=UP")
    comparison = job.result()
    assert comparison.summary["run"].tolist() == ["hpc:cpu", "hpc:gpu"]
    assert [run.environment["output"] for run in comparison.runs] == [
        f"{node} ['--lr', '$(a b)']\n" for node in ("n1", "n2")
    ]
    assert (comparison.summary["queue_ms"] > 0).all()
    assert not list((Path.home() / ".nbprofile/jobs").iterdir())
    wait_for(lambda: _slurm("squeue", "-h", "-t", "all", "-o", "%T")[-2:] == ["COMPLETED"] * 2, seconds=10)


def test_a_model_runs_on_a_node_through_ssh(slurm, server, cnn, no_peaks):
    how = {"key": server.key, "fingerprint": server.fingerprint, "python": sys.executable}
    steps = machines.add("far", server.target, setup=f"export PATH={slurm}/bin:$PATH", **how)
    assert steps.set_index("step").loc["scheduler", "detail"].startswith("slurm")
    comparison = quick_sweep(cnn, on=["far:cpu", "far:gpu"])
    (run,) = comparison.runs
    layers = run.layers.set_index("layer")
    assert layers["flops"].idxmax() == "heavy"
    assert (layers.loc[["stem", "heavy", "tail"], "time_ms"] > 0).all()
    # The node's feature is all that it has of a GPU, which must not end as a number from its CPU.
    assert comparison.summary["device"].tolist() == ["CPU", "GPU"]
    assert "GPU" in comparison.summary["error"][1]


def _held():
    """What Slurm has noted of the one job in its queue."""
    (number,) = _slurm("squeue", "-ah", "-t", "pending", "-o", "%i")
    return set(_slurm("scontrol", "show", "job", number))


@pytest.mark.parametrize(
    ("settings", "options", "expected"),
    [
        ({}, {}, "Partition=batch NumCPUs=2 MinMemoryNode=2000M OverSubscribe=NO"),
        ({"cores": 1}, {}, "NumCPUs=1 MinMemoryNode=1000M OverSubscribe=OK"),
        ({"queue": "accel"}, {}, "Partition=accel TresPerNode=gres:gpu:1 NumCPUs=3 MinMemoryNode=3600M"),
        ({"queue": "accel"}, {"device": "cuda:0,1"}, "TresPerNode=gres:gpu:2"),
        ({"queue": "short"}, {}, "NumCPUs=3 MinMemoryNode=1500M OverSubscribe=NO"),
        ({"queue": "capped"}, {}, "NumCPUs=2 MinMemoryNode=2400M OverSubscribe=OK"),
        ({"scheduler_options": "--hold --mem-per-cpu=10 --oversubscribe"}, {}, "MinMemoryCPU=10M OverSubscribe=YES"),
    ],
)
def test_a_job_asks_for_what_its_partitions_nodes_can_give(hpc, sleeper, settings, options, expected):
    hpc(**{"scheduler_options": "--hold", **settings})
    job = nbprofile.submit(sleeper, on="hpc", **options)
    assert set(expected.split()) <= _held()
    job.cancel()


def test_a_counted_gpu_is_asked_about_before_anything_is_queued(hpc, cnn):
    hpc(queue="accel", scheduler_options="--hold")
    with pytest.raises(Error, match=r'an NVIDIA GPU, and openvino .* device="cuda" with runtime="onnxruntime"'):
        quick_sweep(cnn, on=["hpc:cpu", "hpc"])
    assert not _slurm("squeue", "-ah", "-t", "pending")


def test_a_job_waits_for_the_one_of_its_hidden_partitions_that_allows_its_wall_time(hpc, sleeper):
    hpc(queue="accel,short", walltime="5m")
    _slurm("scontrol", "update", "PartitionName=accel", "State=DOWN")
    try:
        job = nbprofile.submit(sleeper, on="hpc")
        wait_for(lambda: "(PartitionTimeLimit)" in job.log or job.status != "queued")
        assert job.status == "queued"
    finally:
        _slurm("scontrol", "update", "PartitionName=accel", "State=UP")
    wait_for(lambda: "epoch 1 of many" in job.log)
    job.cancel()


def test_two_shares_of_one_node_do_not_measure_at_once(hpc, sleeper):
    hpc(cores=1)
    job = nbprofile.submit(sleeper, on=["hpc:cpu", "hpc:xeon"])
    wait_for(lambda: "waiting for another measurement" in job.log and "epoch 1 of many" in job.log)
    assert _slurm("squeue", "-h", "-t", "running", "-o", "%N") == ["n1", "n1"]
    assert job.log.count("epoch 1 of many") == 1
    job.cancel()


def test_slurms_own_qsub_is_not_taken_for_pbs(slurm):
    with pytest.raises(Error, match="Neither Torque nor PBS Pro"):
        machines.add("hpc", "local", scheduler="pbs")


def test_an_unknown_type_or_a_bad_request_is_refused(hpc, sleeper):
    with pytest.raises(Error, match=r'"xenon"\. Did you mean xeon\? There are: cpu \(1 node\), gpu \(1 node\)'):
        nbprofile.profile(sleeper, on="hpc:xenon")
    hpc(queue="nowhere")
    with pytest.raises(Error, match=r"rejected the job: .*[Ii]nvalid partition"):
        nbprofile.profile(sleeper, on="hpc:cpu")
    assert not _slurm("squeue", "-h")


@pytest.mark.parametrize(
    ("settings", "on"), [({"cores": 64}, "hpc:cpu"), ({"queue": "short,capped", "walltime": "5m"}, "hpc")]
)
def test_a_job_that_can_never_start_is_not_waited_for(hpc, sleeper, settings, on):
    hpc(**settings)
    with pytest.raises(Error, match="more than its partition allows"):
        nbprofile.profile(sleeper, on=on)
    assert not _slurm("squeue", "-ah")


def test_a_new_process_sees_that_a_queued_job_was_cancelled(hpc, sleeper):
    hpc(scheduler_options="--hold")
    job = nbprofile.submit(sleeper, on="hpc:cpu")
    _slurm("scancel", *_slurm("squeue", "-h", "-o", "%i"))
    assert {row["id"]: row["status"] for row in json.loads(command("jobs", "--json").stdout)}[job.id] == "cancelled"


def test_a_failing_script_gives_its_traceback(hpc, tmp_path):
    (tmp_path / "bad.py").write_text("raise ValueError('no data')")
    with pytest.raises(
        Error, match=r"(?s)On hpc:cpu: bad\.py failed with exit status 1.*Traceback.*ValueError: no data"
    ):
        nbprofile.profile(tmp_path / "bad.py", on="hpc:cpu")


def test_cancel_takes_running_and_queued_jobs_out_of_the_queue(hpc, sleeper):
    job = nbprofile.submit(sleeper, on=["hpc:cpu", "hpc:xeon"])
    wait_for(lambda: "epoch 1 of many" in job.log)
    job.cancel()
    wait_for(lambda: not _slurm("squeue", "-h"), seconds=20)
    assert job.status == "cancelled"


@pytest.mark.parametrize(
    ("ending", "status", "expected"),
    [
        (["scancel", "{}"], "cancelled", "cancelled from outside"),
        (["scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=test"], "failed", "lost its node"),
    ],
    ids=["scancel", "node"],
)
def test_a_job_that_slurm_ends_is_explained(hpc, sleeper, ending, status, expected):
    job = nbprofile.submit(sleeper, on="hpc:cpu")
    wait_for(lambda: "epoch 1 of many" in job.log)
    (number,) = _slurm("squeue", "-h", "-t", "running", "-o", "%i")
    _slurm(*(word.format(number) for word in ending))
    with pytest.raises(Error, match=expected):
        job.result()
    assert job.status == status


def test_a_job_that_passes_its_wall_time_is_explained(overdue):
    job, environment = overdue
    with mock.patch.dict(os.environ, environment):
        with pytest.raises(Error, match="passed its wall time"):
            job.result()
        assert job.status == "failed"
