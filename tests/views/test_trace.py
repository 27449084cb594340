import json

import pytest

import nbprofile
from nbprofile.api.comparison import data_of
from nbprofile.views.export.trace import trace
from tests.support import records

pytestmark = pytest.mark.quick


@pytest.fixture
def comparison():
    kernels = [
        records.kernel("a", 1.5, device="GPU"),
        records.kernel("untimed", None, device="GPU"),
        records.kernel("b", 0.25, device="CPU"),
        records.kernel("c", 2, device="GPU"),
    ]
    return records.compared(records.record([5]), records.record([4], kernels, device="GPU"))


def test_each_run_and_device_has_a_track_that_says_how_it_was_laid_out(comparison):
    events = json.loads(trace(data_of(comparison)))["traceEvents"]
    runs = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    devices = {
        (event["pid"], event["tid"]): event["args"]["name"] for event in events if event["name"] == "thread_name"
    }
    slices = [
        (runs[e["pid"]][:3], devices[e["pid"], e["tid"]], e["name"], e["ts"], e["dur"])
        for e in events
        if e["ph"] == "X"
    ]
    assert slices == [
        ("CPU", "CPU", "a", 0, 5000),
        ("GPU", "GPU", "a", 0, 1500),
        ("GPU", "CPU", "b", 1500, 250),
        ("GPU", "GPU", "c", 1750, 2000),
    ]
    assert all("not measured" in name for name in runs.values())


def test_our_own_trace_is_not_taken_for_a_measurement(comparison, tmp_path):
    (tmp_path / "x.trace.json").write_text(trace(data_of(comparison.runs[0])))
    with pytest.raises(nbprofile.Error, match="trace that nbprofile wrote"):
        nbprofile.load(tmp_path / "x.trace.json")
