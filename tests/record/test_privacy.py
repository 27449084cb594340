"""Private values of `args`, `env` and `config`, and a script's output, stay out of all that is stored or shared."""

import base64
import gzip
import io
import json
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.inputtransformer2 import TransformerManager

import nbprofile
from nbprofile import Error
from nbprofile.api.comparison import data_of
from nbprofile.notebook.cell import as_script
from nbprofile.request.request import make_request
from nbprofile.storage import fileformat, privacy, results, script_output, store
from nbprofile.user import console
from nbprofile.views.code import repeat
from nbprofile.views.export.formats import as_json
from nbprofile.views.page import terminal
from nbprofile.views.page.notebook import bundles
from tests.support import records
from tests.support.running import command, quick_sweep, refusal

MARK = r"<private:[0-9a-f]{8}>"
SCRIPT = 'echo "printed-$((6 * 7)) $* $DB"; [ -z "$FAIL" ]'


def _shared(result, folder):
    """All that can leave the store of a result, with the runs that exports hold unpacked."""
    texts = [
        str(result),
        repr(result),
        as_json(data_of(result)),
        json.dumps(bundles(data_of(result))),
        result.advice.to_json(),
    ]
    for suffix in (".html", ".ipynb", ".csv", ".trace.json", ".nbprofile"):
        texts.append(result.export(folder / f"shared{suffix}").read_text())
        packed = re.findall(r"H4sI[\w+/=]+", texts[-1].replace('\\n",\n    "', ""))
        assert len(packed) == (suffix in (".html", ".ipynb"))
        texts += [gzip.decompress(base64.b64decode(each)).decode() for each in packed]
    return "\n".join(texts)


def _stored(home):
    paths = [path for path in home.rglob("*") if path.is_file() and path.parent.name != "private"]
    return "\n".join(path.read_text(errors="replace") for path in paths)


def _found(words, text):
    return [word for word in words if word.lower() in text.lower()]


def _shown(**options):
    return json.loads(re.sub(MARK, "*", json.dumps(privacy.public_options(options))))


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--wandb-key abc --db-pass x HF_TOKEN=abc", "--wandb-key * --db-pass * HF_TOKEN=*"),
        ("--epochs 3 --lr=1e-4 -n 100000 --seq 32768 --shift -0.25 --amp true --gpus 0,1 --device cuda:1 --fp16", None),
        ("model.depth=12 --batchSize 8 -- 5", None),
        ("--pin 483920 --card 4111111111111111 --code 0042 --host 10.0.0.1", "--pin * --card * --code * --host *"),
        ("-phunter2 --x7Gk29aQ --4f9a0c --url=a://b:c@d", "* * * --url=*"),
        ("c2VjcmV0= dXNlcg== --password left=right", "* * --password *"),
    ],
)
@pytest.mark.quick
def test_an_argument_is_private_unless_it_is_plainly_harmless(words, shown):
    assert _shown(args=words.split())["args"] == (shown or words).split()


@pytest.mark.quick
def test_a_value_is_judged_by_itself_and_not_by_its_name():
    harmless = {"MAX_NEW_TOKENS": "64", "PERFORMANCE_HINT": "THROUGHPUT", "AUTH": "NO", "CONFIG_FILE": "/x/k.xml"}
    private = {"MODE": "fast", "CACHE_DIR": "/home/me", "PERFORMANCE_HINT_2": "THROUGHPUT1234"}
    for option in ("env", "config"):
        shown = _shown(**{option: {**harmless, **private}}, files=["/x/k.xml"])[option]
        assert shown == {**harmless, **dict.fromkeys(private, "*")}


@given(st.lists(st.text("-=ab1 ,\n", max_size=6), min_size=1, max_size=5))
def test_any_arguments_come_back_in_the_process_that_saw_them(words):
    public = privacy.public_options({"args": words})
    assert privacy.public_options(public) == public
    assert make_request("train.py", public).options["args"] == words


@pytest.mark.quick
def test_a_mark_cannot_be_computed_without_the_store(tmp_path, monkeypatch):
    marks = []
    for home in ("a", "b", "a"):
        monkeypatch.setenv("NBPROFILE_HOME", str(tmp_path / home))
        marks.append(privacy.public_options({"env": {"PIN": "483920"}})["env"]["PIN"])
    assert marks[0] == marks[2] != marks[1]
    assert (tmp_path / "a/private/key").stat().st_mode & 0o077 == 0


@pytest.mark.quick
def test_the_path_of_a_cell_does_not_let_a_guess_at_its_source_be_checked(tmp_path, monkeypatch):
    folders = []
    for home in ("a", "b", "a"):
        monkeypatch.setenv("NBPROFILE_HOME", str(tmp_path / home))
        folders.append(as_script(TransformerManager(), "pin = 483920").parent.name)
    assert folders[0] == folders[2] != folders[1]


@pytest.fixture(scope="module")
def script_sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    (folder / "train.sh").write_text(SCRIPT)
    variants = [{"env": {"DB": "sesame-one"}}, {"env": {"DB": "sesame-two"}}, {"env": {"DB": "sesame-3", "FAIL": 1}}]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NBPROFILE_HOME", str(folder / "store"))
        job = nbprofile.submit(folder / "train.sh", args=["--wandb-key", "wandbvalue", "--n", 3], variants=variants)
        return folder, job.result()


@pytest.fixture
def scripts(script_sweep, monkeypatch):
    monkeypatch.setenv("NBPROFILE_HOME", str(script_sweep[0] / "store"))
    return script_sweep


def test_a_scripts_values_and_output_are_in_no_run_job_or_export(scripts, tmp_path):
    folder, result = scripts
    words = ["sesame", "wandbvalue", "printed-42"]
    assert result.summary["verdict"].tolist()[::2] == ["baseline", "failed"]
    assert [re.sub(MARK, "*", label) for label in result.summary["run"]] == ["DB=*", "DB=*", "DB=*, FAIL=1"]
    kept = [*folder.glob("store/jobs/*/job.json"), *folder.glob("store/runs/*"), *folder.glob("store/results/*")]
    assert len(kept) == 4
    assert not _found(words, "".join(path.read_text() for path in kept))
    assert not _found(words, _shared(result, tmp_path))
    assert not _found(words, _shared(result.runs[0], tmp_path))


def test_a_scripts_output_stays_at_hand_in_its_own_store(scripts, tmp_path):
    run = nbprofile.load(scripts[1].runs[1].id)
    assert run.environment["output"] == "printed-42 --wandb-key wandbvalue --n 3 sesame-two\n"
    shared = nbprofile.load(run.export(tmp_path / "run.nbprofile"))
    assert (shared.environment["output"], shared.summary["exit_status"]) == (None, 0)
    screen = io.StringIO()
    screen.isatty = lambda: True
    terminal.show(data_of(run), screen)
    assert "printed-42" in screen.getvalue()
    with open(re.search(r"is in (\S+)\.", scripts[1].summary["error"][2])[1]) as file:
        assert "sesame-3" in file.read()


def test_a_repeat_works_where_it_was_measured_and_elsewhere_names_what_it_lacks(scripts, empty_store):
    folder, result = scripts
    run = result.runs[0]
    assert nbprofile.profile(folder / "train.sh", **run.options).environment["output"] == run.environment["output"]
    refused = command(*shlex.split(repeat.command(run._record))[1:])
    assert refused.returncode == 2
    assert "lack DB in `env`, --wandb-key in `args`." in refused.stderr


def test_an_error_that_a_notebook_would_save_has_no_output(scripts, empty_store, monkeypatch):
    def error():
        with pytest.raises(Error, match="exit status 1") as caught:
            nbprofile.profile(scripts[0] / "train.sh", env={"FAIL": 1})
        return str(caught.value)

    assert "printed-42" in error()
    monkeypatch.setattr(console, "in_notebook", lambda: True)
    assert "printed-42" not in error()


def test_what_a_runtime_quotes_of_its_settings_is_private_too(cnn, tmp_path, empty_store):
    variants = [
        {"config": {"CACHE_DIR": tmp_path / "sesame"}, "env": {"MAX_NEW_TOKENS": 64}},
        {"config": {"PERFORMANCE_HINT": "sesame"}},
        {"config": {"DEVICE_PROPERTIES": "{CPU:{NUM_STREAMS:sesame}}"}},
        {"runtime": "onnxruntime", "config": {"execution_mode": "open 'sesame'"}},
    ]
    result = quick_sweep(cnn, variants=variants)
    assert result.runs[0].options["env"] == {"MAX_NEW_TOKENS": "64"}
    assert all(re.search(MARK, error) for error in result.summary["error"][1:])
    assert not _found(["sesame"], _shared(result, tmp_path) + _stored(empty_store))


@pytest.mark.parametrize("option", ["config", "env", "args"])
def test_a_refused_option_is_not_echoed(option):
    assert "sesame" not in refusal("train.sh" if option == "args" else None, **{option: ["sesame", None]})


def _earlier_run(home, options, **environment):
    record = {**records.record([1.0] * 3), "reference": "/x/train.sh", "script": True, "options": options}
    del record["kind"]
    record["environment"].update(environment)
    (home / "runs").mkdir(parents=True)
    (home / "runs" / f"{record['id']}.nbprofile").write_bytes(fileformat.encode([record]))
    return nbprofile.load(record["id"])


def test_a_run_of_an_earlier_release_opens_whole_and_is_shared_without_its_values(empty_store, tmp_path):
    options = {"on": "local", "args": ["--db-pass", "sesame-1"], "config": {"CACHE_DIR": "sesame-2/"}}
    properties = {"CACHE_DIR": "/abs/sesame-2", "config": 'path: "sesame-2/"'}
    run = _earlier_run(empty_store, options, output="sesame-3", properties=properties)
    assert run.options == options
    assert (run.environment["output"], run.environment["properties"]) == ("sesame-3", properties)
    failed = {**run._whole, "id": "0" * 8, "error": "train.sh failed with exit status 1. Its output ends:\nsesame-4"}
    comparison = nbprofile.Comparison([run._whole, records.record([2.0] * 3), failed])
    assert not _found(["sesame"], _shared(run, tmp_path) + _shared(comparison, tmp_path))


@pytest.mark.quick
def test_storage_itself_takes_the_private_values_out_of_what_it_is_given(empty_store):
    whole = {**records.record([1.0]), "options": {"env": {"DB": "sesame-1"}}}
    whole["environment"]["output"] = "sesame-2"
    store.save(whole)
    results.save([whole, {**whole, "id": "0" * 8, "error": "There is no sesame-1."}])
    assert len(nbprofile.history()) == len(results.rows()) == 1
    assert not _found(["sesame"], _stored(empty_store))
    assert store.read(whole["id"])["environment"]["output"] == "sesame-2"


@pytest.mark.quick
def test_a_failure_from_an_earlier_worker_has_its_output_moved_to_a_private_file(empty_store):
    error = script_output.keep_with("a.sh failed with exit status 1. Its output ends:\nsesame", "0a1b2c3d", "")
    assert error == f"a.sh failed with exit status 1. What it printed is in {empty_store}/private/0a1b2c3d.txt."
    assert script_output.read("0a1b2c3d") == "sesame"


def test_what_an_earlier_release_dropped_makes_a_repeat_an_error(empty_store):
    options = {"on": "local", "args": ["--token", "<secret>", "--api-key=<secret>"]}
    run = _earlier_run(empty_store, options, env_not_stored=["MAX_NEW_TOKENS"])
    for given_options in (run.options, run._record["options"]):
        with pytest.raises(Error, match="lack MAX_NEW_TOKENS in `env`, --token in `args`, --api-key in `args`"):
            nbprofile.profile("train.sh", **given_options)
