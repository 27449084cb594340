import json
import shlex

import pytest

from nbprofile import Error
from nbprofile.cli.commands import asked_for
from nbprofile.cli.parser import parse
from nbprofile.request.request import make_request
from tests.support.running import command


def _options(line):
    model, options = asked_for(parse(["run", *shlex.split(line)]))
    assert model == "m.xml"
    return make_request(model, options).options


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-d GPU -b 2 -t 3 -pc", "-d GPU -b 2 -t 3"),
        ("-hint none -nstreams 2 -nthreads 4 -nireq 3", "--streams 2 --threads 4 --requests 3"),
        ("-hint tput -niter=10", "--hint throughput --iterations 10"),
        ("-api sync -nireq 4", "--requests 1"),
        ("-api async", "--hint throughput"),
        ("-api async -hint latency", "--hint latency"),
        ("-d gpu -nstreams CPU:4,GPU:2 -infer_precision GPU:f16", "-d GPU --streams 2 -p fp16"),
        ("-shape a[1,3],b[?,3] -data_shape b[2,3]", "--shapes a[1,3],b[2,3]"),
        ("-shape [?,3] -data_shape x[2,3]", "--shapes x[2,3]"),
        ("--target_device CPU --number_iterations 5 --shape [1,3] -i .", "--iterations 5 --shapes [1,3] --data ."),
    ],
)
@pytest.mark.quick
def test_their_flags_mean_ours(theirs, ours):
    assert _options(f"-m m.xml {theirs}") == _options(f"m.xml {ours}")


@pytest.mark.quick
def test_a_config_file_gives_the_devices_settings(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"CPU": {"NUM_STREAMS": 2, "PERF_COUNT": "NO", "A": True}, "GPU": {"B": "1"}}), "utf-16")
    assert _options(f"-m m.xml -load_config {path}")["config"] == {"NUM_STREAMS": "2", "A": "YES"}
    with pytest.raises(Error, match="no settings for NPU"):
        _options(f"-m m.xml -d NPU -load_config {path}")


@pytest.mark.parametrize(
    ("flags", "equivalent"),
    [
        ("-report_type detailed_counters", "-o report.html"),
        ("-l x.so", "--extensions"),
        ("--mean_values [1]", "--preprocess"),
        ("-niter", "needs a value"),
    ],
)
@pytest.mark.quick
def test_any_other_flag_names_our_equivalent(flags, equivalent):
    with pytest.raises(Error, match=equivalent):
        _options(f"-m m.xml {flags}")


def test_iterations_and_requests_are_those_asked_for(cnn, tmp_path):
    theirs = ["-m", cnn, "-niter", 25, "-nireq", 1, "-nireq", 3, "-pc"]
    done = command("run", *theirs, "--rounds", 2, "--json", "-o", tmp_path / "x.trace.json")
    assert [row["iterations"] for row in json.loads(done.stdout)["summary"]] == [25, 25]
    assert [row["run"] for row in json.loads(done.stdout)["summary"]] == ["requests 1", "requests 3"]
    assert json.loads((tmp_path / "x.trace.json").read_text())["traceEvents"]
