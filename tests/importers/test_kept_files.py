"""Files as people keep them give the same result as clean ones, or an error that names the cause."""

import csv
import gzip
import io
import math
import random
import re
import time
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbprofile
from nbprofile.importers import source
from tests.importers import samples
from tests.importers.samples import span, times

KEPT = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "web page": lambda text: (
        text.replace(" ", "\xa0") if "traceEvents" not in text and "model_run" not in text else text
    ),
    "text around": lambda text: f"$ ./run.sh [fast]\nTuesday's run, on the NUC\n\n{text}\n\nDone; bye\n",
}


@pytest.mark.parametrize("kind", samples.ALL)
def test_encoding_packing_and_surrounding_text_change_nothing(kind, load):
    text = samples.ALL[kind][0]
    assert {way: load(change(text)).id for way, change in KEPT.items()} == dict.fromkeys(KEPT, load(text).id)


@pytest.mark.parametrize("kind", ["pc_log", "tflite", "tflite_csv", "tensorflow", "cpu_csv"])
@pytest.mark.parametrize("prefix", ["2024-03-01T10:00:{:02}.1Z ", "\x1b[32m[{}] app_1 |\x1b[0m ", "[12:00:{:02}]"])
def test_log_prefixes_and_colours_change_nothing(kind, prefix, load):
    text = samples.ALL[kind][0]
    logged = "".join(prefix.format(n) + line for n, line in enumerate(text.splitlines(keepends=True)))
    assert load(logged).id == load(text).id


@pytest.mark.parametrize("kind", ["onnxruntime", "pytorch", "timeline"])
@pytest.mark.parametrize("end", ["", ",\n"])
def test_a_trace_needs_no_closing_bracket(kind, end, load):
    text = samples.ALL[kind][0]
    run = load(text[: text.rindex("]")].rstrip() + end)
    assert run.id == load(text).id
    assert "open_trace" in set(run.advice["kind"])


def test_a_quoted_line_break_stays_in_its_name(load):
    assert times(load(samples.CPU_CSV.replace("boxes;", '"two\nlines";')))["two\nlines"] == 0.49


NAMES = st.text("ab1/;, \"'é[]", min_size=1, max_size=12).map(lambda name: f"n{name}n")
LAYERS = st.dictionaries(NAMES, st.integers(1, 3_000_000).map(lambda us: us / 1e3), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def reload(tmp_path_factory):
    path = tmp_path_factory.mktemp("properties") / "file"

    def from_content(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return nbprofile.load(path)

    return from_content


@given(LAYERS, st.sampled_from(";,\t"), st.sampled_from(".,"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_a_csv_saved_by_a_spreadsheet_keeps_names_and_times(reload, layers, separator, mark, quoting):
    def cells(value):
        return [f"{value:.3f}".replace(".", mark)] * 2

    saved = io.StringIO()
    rows = [["My results"], [""] * 6, samples.CPU_CSV.splitlines()[0].split(";")]
    rows += [[name, "EXECUTED", "Add", "jit_f32", *cells(value)] for name, value in layers.items()]
    rows += [[""] * 6, ["Total", "", "", "", *cells(sum(layers.values()))]]
    csv.writer(saved, delimiter=separator, quoting=quoting).writerows(rows)
    assert times(reload(saved.getvalue())) == layers


@given(LAYERS)
def test_any_name_survives_the_tools_own_writers(reload, layers):
    layers = {name.replace('"', "").replace(" ", ""): value for name, value in layers.items()}
    total = sum(layers.values())
    table = "".join(f"{name};EXECUTED;Add;jit;{value};{value}\n" for name, value in layers.items())
    log = "".join(
        f"{name:30}EXECUTED layerType: Add realTime: {round(value * 1e3)} cpu: 0\n" for name, value in layers.items()
    )
    nodes = [
        {"name": n, "status": "EXECUTED", "node_type": "Add", "exec_type": "", "real_time": v, "cpu_time": v}
        for n, v in layers.items()
    ]
    graph = "".join(
        f'<layer id="{n}" name="{n}" type="Add"><data execTimeMcs="{round(v * 1e3)}"/></layer>'
        for n, v in layers.items()
    )
    for text in (
        f"{samples.CPU_CSV.splitlines()[0]}\n{table}Total;;;;{total:.3f};0\n",
        f"{log}Total time: {round(total * 1e3)} microseconds\n",
        f'{{"detailed_performance": [{{"nodes": {samples.trace(nodes, bare=True)}}}]}}',
        f"<net><layers>{graph}</layers></net>",
        samples.run_order([("Add", value, 1, name) for name, value in layers.items()], round(total * 1e3)),
        samples.trace(({"name": name, "averageMs": value} for name, value in layers.items()), bare=True),
    ):
        assert times(reload(text)) == layers


@given(st.lists(st.integers(2, 900), min_size=1, max_size=5), st.integers(2, 5), st.randoms(use_true_random=False))
def test_traces_are_divided_by_their_steps_and_count_no_child(reload, durations, steps, shuffler):
    torch, timeline, ort = [], [], []
    for step in range(1, steps + 1):
        torch.append(span("user_annotation", f"ProfilerStep#{step}", 10_000 * step, 9000))
        for number, dur in enumerate(durations):
            start = 10_000 * step + sum(durations[:number])
            torch += [span("cpu_op", f"aten::{number}", start, dur), span("cpu_op", "aten::child", start, dur - 1)]
            timeline.append({**span("Op", "Add", start, dur), "args": {"name": f"aten::{number}"}})
            ort.append(span("Node", f"aten::{number}_kernel_time", start, dur, op_name="Add"))
        ort.append(span("Session", "model_run", 10_000 * step, 9000))
    shuffler.shuffle(torch)
    expected = {f"aten::{number}": dur / 1e3 for number, dur in enumerate(durations)}
    for events in (torch, timeline, ort):
        assert times(reload(samples.trace(events))) == pytest.approx(expected)


@pytest.mark.parametrize("kind", samples.ALL)
def test_a_file_cut_anywhere_is_never_misread_in_silence(kind, reload):
    text, expected = samples.ALL[kind]
    for end in range(0, len(text), 11):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                record = reload(text[:end])._record
            except nbprofile.Error:
                continue
        flagged = {note["kind"] for note in record["notes"]} & {"open_trace", "total_mismatch", "no_layers"}
        assert flagged or {k["layer"]: k["time_ms"] for k in record["kernels"]} == pytest.approx(expected), end


@pytest.mark.parametrize("kind", samples.ALL)
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_a_sound_run_or_our_error(kind, reload):
    chance, text = random.Random(kind), samples.ALL[kind][0]
    junk = [
        "",
        "-",
        "1e999",
        "NaN",
        "null",
        '"',
        "[]",
        "{}",
        "\n",
        "\0",
        ";",
        "9" * 30,
        "-5",
        "0",
        '"x"',
        "²",
        "\\ud800",
    ]
    for _ in range(100):
        pieces = re.split(r"(\W)", text)
        for _ in range(chance.randint(1, 3)):
            pieces[chance.randrange(len(pieces))] = chance.choice([*junk, *chance.sample(pieces, 5)])
        try:
            run = reload("".join(pieces))
        except nbprofile.Error:
            continue
        assert all(0 <= kernel["time_ms"] < math.inf for kernel in run._record["kernels"])
        assert repr(run).startswith("<Run")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("name,age\nAda,36\n", "known format"),
        (bytes(range(256)) * 9, "known format"),
        (samples.CPU_CSV.partition("Total")[0], "cut short.*no Total"),
        (samples.PC_LOG.partition("Total")[0], "cut short"),
        (samples.TENSORFLOW[:500], "cut short"),
        (samples.PYTORCH[:-60], "cut short"),
        (samples.TRTEXEC[:-30], "cut short"),
        (gzip.compress(samples.PYTORCH.encode(), mtime=0)[:-30], "gzip.*cut short"),
        *(
            (text * 2, "several benchmarks")
            for text in (samples.PC_LOG, samples.tflite(), samples.TENSORFLOW, samples.PYTORCH)
        ),
        (samples.CPU_CSV + samples.GPU_CSV, "several benchmarks"),
        (samples.CPU_CSV.replace("12.5;", "fast;"), '"fast".*line 6'),
        (re.sub(r"Mcs=\"\d+", 'Mcs="not_executed', samples.GRAPH), "without timings"),
        ('<!DOCTYPE net [<!ENTITY a "b">]>' + samples.GRAPH, "entities"),
        (samples.PYTORCH.replace('"args": {}', '"args": {"a": ' + "[" * 100_000, 1), "nested deeper"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_file_and_the_cause(content, cause, load):
    with pytest.raises(nbprofile.Error, match=f"saved .*{cause}"):
        load(content)


def test_limits_of_size_are_met_quickly(load, monkeypatch):
    bomb = gzip.compress(samples.PYTORCH[:-3].encode()) + gzip.compress(b" " * (8 << 20)) * 8
    started = time.process_time()
    with pytest.raises(nbprofile.Error, match="unpacks to more than the limit"):
        load(bomb)
    monkeypatch.setattr(source, "MOST_IN_A_REPORT", 2 << 20)
    with pytest.raises(nbprofile.Error, match="limit of 2 MB"):
        load("chatter\n" * 500_000)
    assert time.process_time() - started < 5
