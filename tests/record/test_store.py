import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbprofile
from nbprofile import Error, Run
from nbprofile.storage import fileformat, store
from tests.support import records, stored
from tests.support.running import command, quick


@pytest.fixture(scope="module")
def stored_run():
    return stored.both_runtimes().runs[0]


def _save(name, day, latency_ms=1.0):
    run = Run({**records.record([latency_ms] * 3), "name": name, "created": f"2026-01-{day:02}T00:00:00+00:00"})
    store.save(run._record)
    return run


def test_a_run_is_saved_by_itself_and_survives_a_restart(cnn):
    measured = quick(cnn, runtime="onnxruntime")
    shown = json.loads(command("show", measured.id, "--json").stdout)
    assert shown["summary"][0]["latency_ms"] == measured.summary["latency_ms"]
    loaded = nbprofile.load(measured.id)
    assert loaded.layers.equals(measured.layers)
    assert loaded.samples.equals(measured.samples)


@pytest.mark.quick
def test_history_is_newest_first_and_a_name_means_the_newest(empty_store):
    old, other, new = _save("a", 1), _save("b", 2), _save("a", 3, latency_ms=7.0)
    history = nbprofile.history()
    assert history["id"].tolist() == [new.id, other.id, old.id]
    assert list(history.columns) == ["id", "name", *new.summary.index, "created"]
    assert nbprofile.load("a").summary["latency_ms"] == 7
    assert empty_store.stat().st_mode & 0o777 == 0o700


@pytest.mark.quick
def test_delete_never_guesses(empty_store):
    old, new = _save("a", 1), _save("a", 2)
    with pytest.raises(Error, match=f"{new.id}, {old.id}"):
        nbprofile.delete("a")
    nbprofile.delete(new.id)
    nbprofile.delete("a")
    assert nbprofile.history().empty


@pytest.mark.quick
def test_delete_leaves_exported_files_alone(empty_store, tmp_path):
    path = _save("a", 1).export(tmp_path / "a.nbprofile")
    with pytest.raises(Error, match="no stored run"):
        nbprofile.delete(str(path))
    assert path.exists()


@pytest.mark.quick
def test_a_damaged_run_or_index_hides_no_other(empty_store):
    good, bad = _save("good", 1), _save("bad", 2)
    nbprofile.history()
    (empty_store / "runs" / f"{bad.id}.nbprofile").write_text('{"format": "nbprof')
    (empty_store / "index.json").write_text("[1, 2")
    with pytest.warns(UserWarning, match=f"{bad.id}.nbprofile is damaged"):
        assert nbprofile.history()["id"].tolist() == [good.id]
    nbprofile.delete(bad.id)


@pytest.mark.quick
def test_a_file_from_a_newer_version_is_refused_by_name(tmp_path):
    (tmp_path / "new.nbprofile").write_text('{"format": "nbprofile", "version": 99, "runs": "whatever"}')
    with pytest.raises(Error, match=r"new\.nbprofile was written by a newer nbprofile"):
        nbprofile.load(tmp_path / "new.nbprofile")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.quick
def test_a_file_saved_again_by_an_editor_reads_the_same(stored_run, tmp_path, encoding):
    path = stored_run.export(tmp_path / "run.nbprofile")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding=encoding, newline="\r\n")
    assert nbprofile.load(path).layers.equals(stored_run.layers)


@pytest.mark.quick
def test_version_1_files_open_whole(request):
    comparison = nbprofile.compare(request.path.with_name("version-1.nbprofile"))
    assert comparison.summary["run"].tolist() == ["openvino", "onnxruntime"]
    assert comparison.layers.query("group == 'tail'")["sources"].tolist() == [["tail", "add", "tail.relu"]] * 2
    assert comparison.summary["output_error"][1] < 1e-5
    assert [run.summary["rounds"] for run in comparison.runs] == [2, 2]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("keys", "kind", "label"),
    [
        ({}, "model", "Throughput"),
        ({"script": False}, "model", "Throughput"),
        ({"script": True}, "script", "Wall time"),
        ({"imported": {"format": "trtexec", "path": "a.json", "ordered": True}}, "imported", "imported: trtexec"),
    ],
)
def test_an_older_file_gets_its_kind_and_is_written_again_with_all_that_it_had(keys, kind, label, tmp_path):
    older = {key: value for key, value in {**records.record([1.0]), **keys}.items() if key != "kind"}
    (tmp_path / "old.nbprofile").write_bytes(fileformat.encode([older]))
    run = nbprofile.load(tmp_path / "old.nbprofile")
    assert label in " ".join(str(run).split())
    written = json.loads(run.export(tmp_path / "new.nbprofile").read_text())
    assert written == {"format": "nbprofile", "version": 1, "runs": [{**older, "kind": kind}]}


@pytest.mark.quick
def test_the_index_summarizes_a_run_once_and_again_when_the_columns_change(empty_store):
    _save("a", 1)
    assert store.index(lambda record: {"x": 1}, ["x"])[0][0]["x"] == 1
    assert store.index(lambda record: {"x": 2}, ["x"])[0][0]["x"] == 1
    assert store.index(lambda record: {"y": 3}, ["y"])[0][0]["y"] == 3


def test_the_store_and_the_results_load_no_heavy_library():
    heavy = "{'numpy', 'pandas', 'plotly', 'jinja2', 'rich', 'onnx', 'paramiko', 'IPython'}"
    code = f"import sys, nbprofile.api.functions; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def _places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from _places(child, (*path, key))


@settings(max_examples=300, report_multiple_bugs=False)
@given(st.data())
def test_a_file_with_any_part_replaced_is_refused_or_works(stored_run, tmp_path_factory, data):
    record = json.loads(json.dumps(stored_run._record))
    *parents, last = data.draw(st.sampled_from(list(_places(record))))
    holder = record
    for key in parents:
        holder = holder[key]
    holder[last] = data.draw(st.sampled_from([None, "x", -1, [], {}, [[]]]))
    path = tmp_path_factory.getbasetemp() / "mutated.nbprofile"
    path.write_bytes(fileformat.encode([record]))
    try:
        run = nbprofile.load(path)
    except Error as error:
        assert "damaged" in str(error)  # noqa: PT017
    else:
        assert "Latency" in str(run)
        assert len(run.layers) == len(record["kernels"])
        assert "against" in str(nbprofile.compare(stored_run, run))
