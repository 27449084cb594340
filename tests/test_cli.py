import json
import subprocess
import sys

import pytest

import nbprofile
from nbprofile.cli import main
from nbprofile.cli.parser import parse, what_follows
from nbprofile.storage import results, store
from tests.support import records
from tests.support.records import kernel
from tests.support.running import COMMAND, QUICK_FLAGS, command


@pytest.fixture
def cli(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("warnings.showwarning", None)

    def call(*words):
        status = main(list(map(str, words)))
        return status, *capsys.readouterr()

    return call


def _strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_run_prints_only_json_and_writes_its_files(cnn, tmp_path):
    done = command("run", "--shapes", "x[2,3,32,32]", cnn, *QUICK_FLAGS, "--json", "-o", tmp_path / "r.nbprofile")
    assert done.returncode == 0
    printed = _strict(done.stdout)
    assert list(printed) == ["summary", "layers", "advice"]
    assert (printed["summary"][0]["batch"], printed["summary"][0]["latency_low_ms"]) == (2, None)
    assert [row["layer"] for row in printed["layers"]] == nbprofile.load(tmp_path / "r.nbprofile").layers[
        "layer"
    ].tolist()


def test_a_partly_failed_sweep_prints_its_results_and_exits_with_2(cnn, cli):
    status, out, err = cli("run", cnn, "-d", "CPU", "-d", "NOPE", *QUICK_FLAGS, "--json")
    assert status == 2
    assert [row["verdict"] for row in _strict(out)["summary"]] == ["baseline", "failed"]
    assert "NOPE failed" in err


@pytest.mark.quick
def test_show_history_and_delete(empty_store, cli):
    run = records.run([3.0, 3.1, 2.9], [kernel("heavy", 2.0)])
    assert "none yet" in cli("history")[1]
    store.save(run._record)
    assert "heavy" in cli("show", run.id)[1]
    assert run.id in cli("history")[1]
    assert _strict(cli("history", "--json")[1])[0]["latency_ms"] == run.summary["latency_ms"]
    assert cli("delete", run.id, "absent")[0] == 2
    assert len(nbprofile.history()) == 1
    assert cli("delete", run.id)[0] == 0
    assert nbprofile.history().empty


@pytest.mark.quick
def test_show_takes_every_run_of_a_file(tmp_path, cli):
    both = records.compared(*(records.record([1.0], runtime=runtime) for runtime in ("openvino", "onnxruntime")))
    path = both.export(tmp_path / "both.nbprofile")
    assert "onnxruntime against openvino" in cli("show", path)[1]
    with pytest.raises(nbprofile.Error, match=r"holds 2 runs.*compare"):
        nbprofile.load(path)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["run", "-pfp16"], "no flag -pfp16"),
        (["run", "--devi", "CPU"], "Did you mean --device"),
        (["run", "--batch", "0"], "whole number from 1"),
        (["run", "--rounds", "1", "--rounds", "2"], "cannot make a sweep"),
        (["run", "-o", "report.pdf"], ".html, .ipynb, .csv"),
        (["run", "-o", "/no/such/folder/r.html"], "there is no folder"),
        (["run", "absent.onnx"], "does not exist"),
        (["show", "nothing"], "no run or file"),
        (["frobnicate"], "invalid choice"),
        (["compare", "a", "b", "--fail-slower", "0.05"], "such as 5%"),
    ],
)
@pytest.mark.quick
def test_mistakes_exit_with_2_and_a_message(cli, words, expected):
    status, out, err = cli(*words)
    assert (status, out) == (2, "")
    assert expected.lower() in err.lower()
    assert "Traceback" not in err


def _commands(*words):
    yield words
    if words in ((), ("machine",)):
        for word in what_follows(words)[0]:
            yield from _commands(*words, word)


@pytest.mark.parametrize("words", list(_commands()), ids=" ".join)
@pytest.mark.quick
def test_every_command_has_its_help(words, capsys):
    with pytest.raises(SystemExit) as ended:
        parse([*words, "--help"])
    out = capsys.readouterr().out
    assert ended.value.code == 0
    assert out.startswith(" ".join(["usage: nbprofile", *words]))
    assert "%%" not in out


def _stored(path, *latencies_and_devices):
    runs = [
        records.record([ms, ms * 1.01, ms * 0.99], [kernel("steady", 5.0), kernel("culprit", ms - 5)], device=device)
        for ms, device in latencies_and_devices
    ]
    return records.compared(*runs).export(path)


@pytest.mark.parametrize(("new_ms", "status"), [(15, 1), (12, 3), (11.3, 3), (10, 3), (6, 0)])
@pytest.mark.quick
def test_the_gate_passes_or_fails_stored_runs_only_on_what_is_shown(tmp_path, cli, new_ms, status):
    base, new = _stored(tmp_path / "base.nbprofile", (10, "CPU")), _stored(tmp_path / "new.nbprofile", (new_ms, "CPU"))
    found, out, err = cli("compare", base, new, "--fail-slower", "5%")
    assert found == status
    assert "new against base" in out
    assert ("Layers: culprit (+5.00 ms)" in err) == (status == 1)
    assert ("nbprofile run OLD NEW" in err) == (status == 3)


@pytest.mark.parametrize(
    ("rounds_ms", "status", "words"),
    [
        ([10.1, 10.0, 10.2], 0, "Passed"),
        ([12.1, 12.0, 12.2], 1, "FAILED"),
        ([9.7, 10.0, 10.3], 3, "about `--rounds 8`"),
        ([10.0, 10.5, 11.0], 3, "too near the limit"),
    ],
)
@pytest.mark.quick
def test_the_gate_sees_small_differences_between_runs_that_took_turns(tmp_path, cli, rounds_ms, status, words):
    both = records.compared(*(records.record(ms, turn_group="one") for ms in ([10, 10, 10], rounds_ms)))
    found, _, err = cli("compare", both.export(tmp_path / "both.nbprofile"), "--fail-slower", "5%")
    assert found == status
    assert words in err


@pytest.mark.parametrize(
    ("rounds_ms", "yardstick_ms", "status"),
    [([15, 30, 16], 1, 1), ([15, 30, 16], 1.5, 3), ([10, 30, 31], 1, 3), ([4, 4, 4], 1, 0), ([4, 4, 4], 0.33, 3)],
)
@pytest.mark.quick
def test_the_gate_tells_a_slower_model_from_a_slower_machine(tmp_path, cli, rounds_ms, yardstick_ms, status):
    def stored(name, latencies, yardstick):
        record = records.record(latencies)
        for measured in record["rounds"]:
            measured["turns"][0]["yardstick_ms"] = yardstick
        return nbprofile.Run(record).export(tmp_path / f"{name}.nbprofile")

    base, new = stored("base", [10, 21, 20], 1), stored("new", rounds_ms, yardstick_ms)
    assert cli("compare", base, new, "--fail-slower", "5%")[0] == status


@pytest.mark.quick
def test_the_gate_does_not_pass_a_variant_that_failed(tmp_path, cli):
    base, quick = (records.record([ms] * 3, turn_group="one") for ms in (10, 5))
    broken = {key: records.record([1], device="GPU")[key] for key in ("id", "name", "options", "settings")}
    path = records.compared(base, quick, {**broken, "error": "It crashed."}).export(tmp_path / "all.nbprofile")
    status, _, err = cli("compare", path, "--fail-slower", "5%")
    assert status == 2
    assert "It crashed." in err


@pytest.mark.quick
def test_the_gate_judges_named_runs_without_the_failures_of_their_sweep(cli, empty_store):
    base, quick = (records.record([ms] * 3, turn_group="one") for ms in (10, 5))
    broken = {key: records.record([1], device="GPU")[key] for key in ("id", "name", "options", "settings")}
    sweep = records.compared(base, quick, {**broken, "error": "It crashed."})
    for run in sweep.runs:
        store.save(run._record)
    results.save(sweep._entries)
    assert cli("compare", base["id"], quick["id"], "--fail-slower", "5%")[0] == 0


@pytest.mark.parametrize(
    ("option", "before", "after", "named", "status"),
    [
        ("env", ["1", "2"], ["1", "2"], False, 1),
        ("config", ["a", "b"], ["a", "b"], False, 1),
        ("config", ["<private:0000000a>", "<private:0000000b>"], ["a", "b"], True, 1),
        ("config", ["<private:0000000a>", "<private:0000000b>"], ["a", "b"], False, 2),
    ],
)
@pytest.mark.quick
def test_the_gate_hides_no_slowdown_behind_a_slower_baseline(tmp_path, cli, option, before, after, named, status):
    def stored(name, values, latencies):
        runs = [records.record([ms, ms * 1.01, ms * 0.99]) for ms in latencies]
        for number, (run, value) in enumerate(zip(runs, values, strict=True)):
            run["options"][option] = {"KEY": value}
            run.update({"name": f"variant {number}", "named": True} if named else {})
        return records.compared(*runs).export(tmp_path / f"{name}.nbprofile")

    base, new = stored("base", before, [80, 10]), stored("new", after, [40, 20])
    assert cli("compare", base, new, "--fail-slower", "5%")[0] == status


@pytest.mark.quick
def test_the_gate_refuses_latencies_of_two_definitions(tmp_path, cli):
    old, new = (records.record([10] * 3, runtime="torch", device="cuda") for _ in range(2))
    old["environment"].update(execution_devices=["cuda:0"])
    new["environment"].update(execution_devices=["cuda:0"], includes_transfers=True)
    status, _, err = cli("compare", records.compared(old, new).export(tmp_path / "a.nbprofile"), "--fail-slower", "50%")
    assert status == 2
    assert "copying to the GPU" in err


@pytest.mark.quick
def test_the_gate_compares_like_with_like(tmp_path, cli):
    base = _stored(tmp_path / "base.nbprofile", (10, "CPU"), (40, "GPU"))
    assert (
        cli("compare", base, _stored(tmp_path / "same.nbprofile", (10, "CPU"), (40, "GPU")), "--fail-slower", "30")[0]
        == 0
    )
    assert (
        cli("compare", base, _stored(tmp_path / "new.nbprofile", (10, "CPU"), (80, "GPU")), "--fail-slower", "5")[0]
        == 1
    )


@pytest.mark.parametrize(("new_ms", "flags", "status"), [(6, [], 0), (20, ["--json"], 1)])
def test_a_closed_pipe_does_not_change_the_exit_status(tmp_path, new_ms, flags, status):
    files = [_stored(tmp_path / f"{name}.nbprofile", (ms, "CPU")) for name, ms in (("base", 10), ("new", new_ms))]
    with subprocess.Popen(
        [*COMMAND, "compare", *files, "--fail-slower", "5%", *flags], stdout=subprocess.PIPE
    ) as process:
        process.stdout.close()
    assert process.returncode == status


@pytest.mark.parametrize("start", ["import nbprofile", "from nbprofile.cli import main; main(['no-command'])"])
def test_importing_the_package_and_parsing_load_no_library(start):
    code = f"import sys; {start}; print(*{{'numpy', 'pandas', 'plotly', 'openvino', 'IPython'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
