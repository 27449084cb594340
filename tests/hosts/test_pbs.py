"""PBS: its output as the real ones print it, and its job flow against a strict stand-in."""

import os

import pytest

import nbprofile
from nbprofile import Error, machines
from nbprofile.hosts import cluster, registry
from nbprofile.hosts.schedulers import node_types
from nbprofile.hosts.schedulers.base import Answer, Silent
from nbprofile.hosts.schedulers.pbs import PbsPro, Torque
from tests.support import fake_pbs
from tests.support.running import quick, wait_for

TORQUE_NODES = """\
a01.example
     state = job-exclusive
     np = 8
     properties = edge1,compnode,intel-hd-530
     jobs = 0/17.server, 1/17.server
     status = rectime=1,state=free,ncpus=8,physmem=16777216kb,opsys=linux
     gpus = 0

a02.example
     state = free
     np = 8
     properties = edge1,compnode,intel-hd-530
     gpus = 0

b01.example
     state = down,offline
     np = 4
     properties = compnode,big
"""
PRO_NODES = """\
g1
     Mom = g1.example
     state = free
     resources_available.arch = linux
     resources_available.mem = 67108864kb
     resources_available.ncpus = 24
     resources_available.ngpus = 2
     resources_available.vntype = fast
     resources_available.ssd = True
     resources_assigned.ncpus = 0
"""
MACHINE = registry.Machine("cloud", "local")


@pytest.mark.quick
def test_nodes_are_grouped_under_their_most_telling_property():
    rows = node_types.node_types(Torque().parse_nodes(TORQUE_NODES.replace("\n", "\r\n")))
    assert [list(row.values())[:6] for row in rows] == [["edge1", 2, 1, 8, 16.0, 0], ["big", 1, 0, 4, None, None]]
    (row,) = node_types.node_types(PbsPro().parse_nodes(PRO_NODES))
    assert (row["properties"], row["memory_gb"], row["gpus"]) == (["vntype=fast", "ssd=True"], 64, 2)


@pytest.mark.parametrize(
    ("scheduler", "text", "name", "resources"),
    [
        (Torque(), TORQUE_NODES, "edge1", "nodes=1:edge1:ppn=8"),
        (Torque(), TORQUE_NODES, "a02.example", "nodes=a02.example:ppn=8"),
        (PbsPro(), PRO_NODES, "fast", "select=1:ncpus=24:ngpus=1:vntype=fast:mem=65536mb"),
        (PbsPro(), PRO_NODES, "ssd", "select=1:ncpus=24:ngpus=1:ssd=True:mem=65536mb"),
    ],
)
@pytest.mark.quick
def test_each_dialect_asks_for_nodes_in_its_own_words(scheduler, text, name, resources):
    placement = node_types.place(scheduler.parse_nodes(text), name, MACHINE)
    assert resources in scheduler.submit_command(MACHINE, placement, "job", "/folder")


def _pro_node(name, cores, memory, *more):
    lines = ["state = free", f"resources_available.ncpus = {cores}", f"resources_available.mem = {memory}", *more]
    return "\n     ".join([name, *lines]) + "\n\n"


PRO_SITE = {
    "-a": _pro_node("c1", 8, "32883236kb", "resources_available.Qlist = work")
    + _pro_node("g1", 32, "256gb", "resources_available.ngpus = 4", "resources_available.Qlist = ml")
    + _pro_node("g2", 16, "128gb", "resources_available.ngpus = 1", "queue = tied"),
    "-Bf": "Server: s\n    default_queue = work\n",
    "-Qf": "Queue: work\n    default_chunk.Qlist = work\n\nQueue: tied\n    enabled = True\n\n"
    "Queue: learn\n    default_chunk.ncpus = 1\n    default_chunk.Qlist = ml\n    resources_max.mem = 200gb\n",
}
TORQUE_SITE = {
    "-a": "a\n  state = free\n  np = 4\n\nb\n  state = free\n  np = 16\n  gpus = 2\n  properties = ml\n",
    "-Bf": "",
    "-Qf": "Queue: learn\n    resources_default.neednodes = ml\n",
}


@pytest.mark.parametrize(
    ("scheduler", "name", "settings", "expected"),
    [
        (PbsPro(), None, {}, "-l select=1:ncpus=8:mem=32112mb -l place=exclhost"),
        (PbsPro(), None, {"cores": 2}, "-l select=1:ncpus=2:mem=8028mb"),
        (PbsPro(), None, {"queue": "learn"}, "-l select=1:ncpus=32:ngpus=1:mem=204800mb -l place=exclhost -q learn"),
        (PbsPro(), "tied", {}, "-l select=1:ncpus=16:ngpus=1:mem=131072mb -l place=exclhost -q tied"),
        (PbsPro(), None, {"scheduler_options": ":mem=1gb -l place=free"}, "-l select=1:ncpus=8:mem=1gb -l place=free"),
        (Torque(), None, {"queue": "learn"}, "-l nodes=1:ppn=16:gpus=1 -q learn"),
        (Torque(), None, {}, "-l nodes=1:ppn=4 -n"),
        (Torque(), None, {"cores": 2}, "-l nodes=1:ppn=2"),
    ],
)
@pytest.mark.quick
def test_a_job_asks_for_a_whole_node_of_its_queue_or_for_a_share(scheduler, name, settings, expected):
    def execute(command):
        return Answer(0, (PRO_SITE if isinstance(scheduler, PbsPro) else TORQUE_SITE)[command[1]], "")

    machine = registry.make("cloud", "local", settings)
    placement = node_types.place(scheduler.nodes(execute, machine.queue), name, machine, scheduler.queues(execute))
    words = scheduler.submit_command(machine, placement, "job", "/folder")
    assert " ".join(words[words.index("-l") : -1]) == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("gpu", r"With a GPU: edge1 \(2 nodes\)\."), ("big", "down or drained")]
)
@pytest.mark.quick
def test_a_type_that_cannot_run_is_refused_with_those_that_can(name, expected):
    with pytest.raises(Error, match=expected):
        node_types.place(Torque().parse_nodes(TORQUE_NODES), name, MACHINE)


@pytest.mark.parametrize(
    ("scheduler", "lines", "phase"),
    [
        (Torque(), ["job_state = Q"], "queued"),
        (PbsPro(), ["job_state = Q", "comment = Not Running: Insufficient amount of resource: ncpus"], "queued"),
        (PbsPro(), ["job_state = Q", "comment = Can Never Run: Insufficient amount of server resource: fs"], "queued"),
        (Torque(), ["job_state = C", "exit_status = -11"], "walltime"),
        (Torque(), ["job_state = C", "exit_status = -10"], "memory"),
        (Torque(), ["job_state = C", "exit_status = 271"], "cancelled"),
        (PbsPro(), ["job_state = F", "Exit_status = -29"], "walltime"),
        (PbsPro(), ["job_state = F", "Exit_status = -14"], "node"),
        (
            PbsPro(),
            [
                "job_state = F",
                "Exit_status = 2\n\t71",
                "resources_used.walltime = 00:01:09",
                "Resource_List.walltime = 00:01:00",
            ],
            "walltime",
        ),
    ],
)
@pytest.mark.quick
def test_the_end_of_a_job_is_read_from_qstat(scheduler, lines, phase):
    answer = Answer(153, "\n    ".join(["Job Id: 7.server.example.org", *lines]), "qstat: Unknown Job Id 8.server")
    assert {
        key: state.phase for key, state in scheduler.states(lambda _: answer, {"7.server": "", "8.server": ""}).items()
    } == {"7.server": phase}


@pytest.mark.quick
def test_a_server_that_does_not_answer_has_not_forgotten_the_job():
    with pytest.raises(Silent):
        Torque().states(lambda _: Answer(1, "", "qstat: cannot connect to server"), {"7.server": ""})


@pytest.fixture
def pbs(tmp_path, monkeypatch, request):
    folder = tmp_path / "pbs"
    fake_pbs.install(folder, getattr(request, "param", "torque"))
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setattr(cluster, "LATE_FILES_S", (0.3, 0.1))
    return folder


@pytest.fixture
def cloud(pbs, tmp_path, worker_in_place):
    """Submits a job that runs for as long as the file `busy` is in `pbs`."""
    settings = {"scheduler": (pbs / "dialect").read_text(), "dir": str(tmp_path / "a 'b' $(c)")}
    registry.save(registry.Entry(registry.make("cloud", "local", settings), "available"))
    (tmp_path / "job.sh").write_text('while [ -e "$1" ]; do sleep 0.05; done')
    yield lambda on="cloud:xeon": nbprofile.submit(tmp_path / "job.sh", on=on, args=[pbs / "busy"])
    (pbs / "busy").unlink(missing_ok=True)


def _submitted(pbs):
    return fake_pbs.Server(pbs).jobs()


@pytest.mark.parametrize("pbs", ["torque", "pbspro"], indirect=True)
def test_from_the_login_node_to_a_run_on_a_gpu_node(pbs, cnn, no_peaks, no_survey, worker_in_place):
    memory = "-l mem=4gb" if (pbs / "dialect").read_text() == "torque" else ":mem=4gb"
    machines.add("cloud", "local", scheduler="pbs", queue="batch", walltime="90m", scheduler_options=memory)
    assert machines.list()["scheduler"].tolist() == [(pbs / "dialect").read_text()]
    assert machines.nodes("cloud")["nodes"].tolist() == [2, 1]
    with pytest.raises(Error, match=r"With a GPU: (kind=)?idc001skl \(2 nodes\)"):
        quick(cnn, on="cloud:gpu")
    with pytest.raises(Error, match='device="GPU" with runtime="openvino" for an Intel GPU; or device="CPU"'):
        quick(cnn, on="cloud:idc001skl")
    assert not _submitted(pbs)

    run = quick(cnn, on="cloud:idc001skl", device="CPU")
    assert "heavy" in run.layers["layer"].tolist()
    (job,) = _submitted(pbs).values()
    assert "walltime=01:30:00" in job["words"]
    assert memory in " ".join(job["words"])
    assert not (pbs / "deleted").exists()


def test_a_rejection_is_explained(pbs, cloud, tmp_path):
    machine = registry.make("cloud", "local", {"scheduler": "torque", "cores": 64})
    registry.save(registry.Entry(machine, "available"))
    with pytest.raises(Error, match=r"rejected the job: .*all possible destinations.*--cores"):
        cloud()


QOS = (
    "Batch job submission failed: Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)


@pytest.mark.parametrize(
    ("complaint", "expected"),
    [
        (f"QOSMaxWallDurationPerJobLimit\n{QOS}", "rejected the job: QOSMaxWallDurationPerJobLimit"),
        (f"QOSMinGRES\n{QOS}", "rejected the job: QOSMinGRES"),
        (f"QOSMaxSubmitJobPerUserLimit\n{QOS}", "at the limit of jobs per user"),
        ("would exceed user me's limit on resource ncpus in queue batch", "rejected the job: .*resource ncpus"),
    ],
    ids=["wall time", "no GPU", "jobs", "cores"],
)
def test_only_a_limit_of_jobs_is_called_one(pbs, cloud, complaint, expected):
    # Slurm has a QOS only with an accounting database, so its words come from the stand-in too.
    (pbs / "reject").write_text(complaint)
    with pytest.raises(Error, match=expected):
        cloud()


@pytest.mark.parametrize("pbs", ["pbspro"], indirect=True)
def test_a_job_that_can_never_run_is_deleted(pbs, cloud):
    (pbs / "hold").touch()
    (pbs / "comment").write_text("Can Never Run: Insufficient amount of resou\n\trce: mem (R: 6gb A: 4gb T: 4gb)")
    job = cloud()
    assert "select=1:ncpus=2:kind=xeon:mem=6144mb" in _submitted(pbs)["1"]["words"]
    with pytest.raises(Error, match=r"was cancelled.*Insufficient amount of resource: mem \(R: 6gb"):
        job.result()
    assert (job.status, (pbs / "deleted").read_text()) == ("failed", "1.server.example")


def test_jobs_over_the_limit_wait_for_their_turn(pbs, cloud):
    (pbs / "limit").write_text("1"), (pbs / "busy").touch()
    job = cloud(on=["cloud:xeon", "cloud:s1"])
    wait_for(lambda: "limit of jobs per user" in job.log)
    (pbs / "busy").unlink()
    assert job.result().summary["error"].tolist() == [None, None]
    assert len(_submitted(pbs)) == 2
    (pbs / "limit").write_text("0")
    with pytest.raises(Error, match="at the limit of jobs per user"):
        cloud()


def test_a_submission_whose_answer_is_lost_is_not_repeated(pbs, cloud):
    (pbs / "lose_reply").touch(), (pbs / "hold").touch()
    job = cloud()
    wait_for(lambda: "queued as job 1.server.example" in job.log)
    job.cancel()
    assert (len(_submitted(pbs)), (pbs / "deleted").read_text(), job.status) == (1, "1.server.example", "cancelled")


def test_a_job_that_waits_to_be_submitted_is_not_submitted_after_its_cancel(pbs, cloud, monkeypatch):
    def stop_and_recover(host, folder, stop=cluster.Cluster.stop):
        stop(host, folder)
        (pbs / "reject").unlink(missing_ok=True)

    monkeypatch.setattr(cluster, "QUERY_S", (0, 0))
    monkeypatch.setattr(cluster.Cluster, "stop", stop_and_recover)
    (pbs / "reject").write_text("cannot connect to server")
    job = cloud()
    job.cancel()
    assert (job.status, _submitted(pbs)) == ("cancelled", {})


def test_a_scheduler_that_is_silent_for_a_while_costs_no_job(pbs, cloud):
    (pbs / "busy").touch()
    job = cloud(on=["cloud:xeon", "cloud:s1"])
    wait_for(lambda: job.status == "running" and (pbs / "queries").exists())
    (pbs / "silent").touch()
    wait_for(lambda: "does not answer" in job.log)
    (pbs / "busy").unlink()
    assert job.result().summary["error"].tolist() == [None, None]
    assert (pbs / "queries").read_text().splitlines()[0] == "1.server.example 2.server.example"


@pytest.mark.parametrize(
    ("pbs", "faults", "status", "expected"),
    [
        ("torque", {"exit": "-11"}, "failed", "passed its wall time"),
        ("torque", {"exit": "-10"}, "failed", "ran out of memory"),
        ("torque", {"exit": "271"}, "cancelled", "cancelled from outside"),
        ("torque", {"exit": "0", "forget": ""}, "failed", "vanished from the queue"),
        ("pbspro", {"exit": "-14"}, "failed", "lost its node"),
        ("pbspro", {"exit": "0", "no_history": ""}, "failed", "vanished from the queue"),
    ],
    indirect=["pbs"],
)
def test_a_job_that_the_scheduler_ends_is_explained(pbs, cloud, faults, status, expected):
    (pbs / "hold").touch()
    job = cloud()
    assert job.status == "queued"
    for name, content in faults.items():
        (pbs / name).write_text(content)
    with pytest.raises(Error, match=expected):
        job.result()
    assert job.status == status


def test_results_that_appear_after_the_job_has_left_the_queue_are_waited_for(pbs, cloud, monkeypatch):
    monkeypatch.setattr(cluster, "LATE_FILES_S", (60, 0.1))
    (pbs / "exit").write_text("0"), (pbs / "forget").touch(), (pbs / "busy").touch()
    job = cloud()
    wait_for(lambda: "waiting for its files" in job.log)
    (pbs / "busy").unlink()
    assert job.result().runs[0].summary["exit_status"] == 0
