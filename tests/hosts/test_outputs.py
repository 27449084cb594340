"""What a script writes on another machine is brought back or kept, and the user is told where."""

import io
import re
import zipfile
from pathlib import Path

import pytest

import nbprofile
from nbprofile import Error, machines
from nbprofile.hosts import outputs
from tests.support.gated import Attended

WRITE = "mkdir logs; echo new > model.ckpt; echo 1 > logs/loss.txt"
WRITTEN = {"model.ckpt": "new\n", "logs/loss.txt": "1\n"}


def _files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}


def _place_in(text):
    return re.search(r"The files that it wrote are in (\S+?)( on \w+)?\.(\s|$)", text)[1]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("model.ckpt").write_text("mine")
    Path("helper.py").write_text("")
    Path("data.txt").write_text("data")


def test_they_come_back_beside_the_store_and_overwrite_nothing(server, register, how, empty_store):
    register(server, "box", **how, cache=False)
    Path("train.py").write_text(
        f"import helper, os, shutil; os.system({WRITE!r}); shutil.copy2('data.txt', 'copy.txt')"
    )
    run = nbprofile.profile("train.py", on="box", files="data.txt")
    folder = nbprofile.load(run.id).environment["output_folder"]
    assert _files(folder) == {**WRITTEN, "copy.txt": "data"}
    assert _place_in(run.advice.set_index("kind").loc["script_files", "message"]) == folder
    assert Path("model.ckpt").read_text() == "mine"
    machines.remove("box")
    assert not list(server.home.iterdir())
    nbprofile.delete(run)
    assert _files(folder)


def test_a_script_may_overwrite_a_file_that_was_sent_and_no_other_job_sees_that(box, gated):
    waiting = gated()
    waiting.path.write_text(f"{waiting.path.read_text()}\ncat model.ckpt > seen.txt")
    job = nbprofile.submit(waiting.path, on="box", files="model.ckpt")
    waiting.await_start()
    # Root may write whatever the mode says.
    Path("train.sh").write_text("stat -c %A model.ckpt | grep -q ^-rw && echo ' resumed' >> model.ckpt")
    run = nbprofile.profile("train.sh", on="box", files=["model.ckpt", "data.txt"])
    assert _files(run.environment["output_folder"]) == {"model.ckpt": "mine resumed\n"}
    waiting.finish()
    assert _files(job.result().runs[0].environment["output_folder"]) == {"seen.txt": "mine"}


def test_a_script_that_writes_nothing_leaves_nothing(box, empty_store):
    Path("train.py").write_text("import helper")
    assert "output_folder" not in nbprofile.profile("train.py", on="box").environment
    assert not [*empty_store.glob("outputs/*"), *box.home.glob(".nbprofile/outputs/*")]


@pytest.mark.parametrize(
    ("end", "options"), [("exit 1", {}), ("sleep 100", {"timeout": 1})], ids=["fails", "times out"]
)
def test_they_outlast_a_script_that_does_not_finish(box, end, options):
    Path("train.sh").write_text(f"{WRITE}; {end}")
    with pytest.raises(Error) as caught:
        nbprofile.profile("train.sh", on="box", **options)
    assert _files(_place_in(str(caught.value))) == WRITTEN


def test_they_outlast_a_cancel(box, gated):
    submitted, awaited = gated(WRITE), gated(WRITE)
    job, task = nbprofile.submit(submitted.path, on="box"), Attended(lambda: nbprofile.profile(awaited.path, on="box"))
    submitted.await_start(), awaited.await_start()
    job.cancel(), task.cancel()
    assert job.status == "cancelled"
    assert job._dispatch.describe()["files"] == [_place_in(job.log)]
    assert _files(_place_in(job.log)) == _files(_place_in(task.interruption())) == WRITTEN


@pytest.mark.parametrize("more", ["truncate -s 1G big.ckpt", "ln -s /etc latest"], ids=["large", "a link"])
def test_what_cannot_travel_stays_there_even_when_the_machine_is_removed(box, empty_store, more):
    Path("train.sh").write_text(f"{WRITE}; {more}")
    place = nbprofile.profile("train.sh", on="box").environment["output_folder"]
    folder = Path(place.removesuffix(" on box"))
    assert folder.parent == box.home / ".nbprofile/outputs"
    with pytest.warns(UserWarning, match=rf"it holds what your scripts wrote \(outputs/{folder.name}\)"):
        machines.remove("box")
    assert sorted(path.name for path in folder.iterdir()) == sorted(["logs", "model.ckpt", more.split()[-1]])
    assert sorted(path.name for path in folder.parent.parent.iterdir()) == [".nbprofile-folder", "outputs"]


def test_on_a_cluster_they_come_back_or_stay_with_what_is_saved_on_a_cancel(slurm, server, register, how, gated):
    register(server, "far", **how, scheduler="slurm", setup=f"export PATH={slurm}/bin:$PATH")
    finishing, cancelled = gated(WRITE), gated("trap 'sleep 1; echo last > model.ckpt; exit' TERM")
    finishing.gate.touch()
    assert _files(nbprofile.profile(finishing.path, on="far:cpu").environment["output_folder"]) == WRITTEN
    job = nbprofile.submit(cancelled.path, on="far:cpu")
    cancelled.await_start()
    job.cancel()
    cancelled.await_end()
    assert _files(_place_in(job.log)) == {"model.ckpt": "last\n"}


def test_they_stay_there_if_they_cannot_be_written_here(box, empty_store):
    (empty_store / "outputs").write_text("in the way")
    Path("train.sh").write_text(WRITE)
    place = nbprofile.profile("train.sh", on="box").environment["output_folder"]
    assert _files(place.removesuffix(" on box")) == WRITTEN


def test_a_download_that_is_cancelled_is_taken_up_later(box, gated):
    script = gated(f"{WRITE}; head -c 3000000 /dev/zero > big.ckpt")
    job = nbprofile.submit(script.path, on="box")
    script.finish()
    Attended(job.result, cancel_at="fetching what the script wrote").interruption()
    folder = nbprofile.jobs()[0].result().runs[0].environment["output_folder"]
    assert _files(folder) == {**WRITTEN, "big.ckpt": "\0" * 3000000}


@pytest.mark.quick
def test_a_name_from_the_other_machine_picks_no_path_here(tmp_path):
    archive, before = io.BytesIO(), _files(tmp_path)
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("../../project/model.ckpt", "theirs")
        packed.writestr(str(tmp_path / "project/data.txt"), "theirs")
    outputs._unpack(archive, tmp_path / "fetched")
    assert {name: text for name, text in _files(tmp_path).items() if not name.startswith("fetched/")} == before
