import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbprofile
from nbprofile import Error, Run
from nbprofile.storage import fileformat, store
from tests.support import records
from tests.support.running import command


def _save(name, day, latency_ms=1.0):
    run = Run({**records.record([latency_ms] * 3), "name": name, "created": f"2026-01-{day:02}T00:00:00+00:00"})
    store.save(run._record)
    return run


def test_a_run_is_saved_by_itself_and_survives_a_restart(cnn_run):
    shown = json.loads(command("show", cnn_run.id, "--json").stdout)
    assert shown["summary"][0]["latency_ms"] == cnn_run.summary["latency_ms"]
    loaded = nbprofile.load(cnn_run.id)
    assert loaded.layers.equals(cnn_run.layers)
    assert loaded.samples.equals(cnn_run.samples)


def test_history_is_newest_first_and_a_name_means_the_newest(empty_store):
    old, other, new = _save("a", 1), _save("b", 2), _save("a", 3, latency_ms=7.0)
    history = nbprofile.history()
    assert history["id"].tolist() == [new.id, other.id, old.id]
    assert list(history.columns) == ["id", "name", *new.summary.index, "created"]
    assert nbprofile.load("a").summary["latency_ms"] == 7
    assert empty_store.stat().st_mode & 0o777 == 0o700


def test_delete_never_guesses(empty_store):
    old, new = _save("a", 1), _save("a", 2)
    with pytest.raises(Error, match=f"{new.id}, {old.id}"):
        nbprofile.delete("a")
    nbprofile.delete(new.id)
    nbprofile.delete("a")
    assert nbprofile.history().empty


def test_delete_leaves_exported_files_alone(empty_store, tmp_path):
    path = _save("a", 1).export(tmp_path / "a.nbprofile")
    with pytest.raises(Error, match="no stored run"):
        nbprofile.delete(str(path))
    assert path.exists()


def test_a_damaged_run_or_index_hides_no_other(empty_store):
    good, bad = _save("good", 1), _save("bad", 2)
    nbprofile.history()
    (empty_store / "runs" / f"{bad.id}.nbprofile").write_text('{"format": "nbprof')
    (empty_store / "index.json").write_text("[1, 2")
    with pytest.warns(UserWarning, match=f"{bad.id}.nbprofile is damaged"):
        assert nbprofile.history()["id"].tolist() == [good.id]
    nbprofile.delete(bad.id)


def test_a_file_from_a_newer_version_is_refused_by_name(tmp_path):
    (tmp_path / "new.nbprofile").write_text('{"format": "nbprofile", "version": 99, "runs": "whatever"}')
    with pytest.raises(Error, match=r"new\.nbprofile was written by a newer nbprofile"):
        nbprofile.load(tmp_path / "new.nbprofile")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor_reads_the_same(cnn_run, tmp_path, encoding):
    path = cnn_run.export(tmp_path / "run.nbprofile")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding=encoding, newline="\r\n")
    assert nbprofile.load(path).layers.equals(cnn_run.layers)


def test_version_1_files_open_whole(request):
    comparison = nbprofile.compare(request.path.with_name("version-1.nbprofile"))
    assert comparison.summary["run"].tolist() == ["openvino", "onnxruntime"]
    assert comparison.layers.query("group == 'tail'")["sources"].tolist() == [["tail", "add", "tail.relu"]] * 2
    assert comparison.summary["output_error"][1] < 1e-5
    assert [run.summary["rounds"] for run in comparison.runs] == [2, 2]


def _places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from _places(child, (*path, key))


@settings(max_examples=300, report_multiple_bugs=False)
@given(st.data())
def test_a_file_with_any_part_replaced_is_refused_or_works(cnn_run, tmp_path_factory, data):
    record = json.loads(json.dumps(cnn_run._record))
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
        assert "against" in str(nbprofile.compare(cnn_run, run))
