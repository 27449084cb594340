"""From a worker's events to records. old_job holds what a worker of the first release left, uncollected."""

import json
from pathlib import Path

import pytest

import nbprofile
from nbprofile.dispatch.part import Part
from nbprofile.worker.shared.measurements import longest_spans

pytestmark = pytest.mark.quick

OLD_JOB = Path(__file__).parent / "old_job"
MODULES = [{"path": "", "type": "Net"}, {"path": "head", "type": "Linear"}]
TIMELINE = [{"name": "matmul", "start_ms": 0.1, "duration_ms": 0.2, "track": "CPU", "kernel": "scores"}]


@pytest.fixture
def events():
    return [json.loads(line) for line in (OLD_JOB / "events.jsonl").read_text().splitlines()]


def _first(events, kind):
    return next(event for event in events if event["event"] == kind)


@pytest.fixture
def collect(empty_store):
    def records_and_errors(events):
        job, records = json.loads((OLD_JOB / "job.json").read_text()), []
        part = Part(job["parts"][0], job["variants"], OLD_JOB, records.append)
        part._take_in("".join(json.dumps(event) + "\n" for event in events).encode())
        return records, [variant.get("error") for variant in job["variants"]]

    return records_and_errors


def test_the_events_of_an_older_worker_are_read(events, collect):
    (model, script), errors = collect(events)
    assert errors == [None, _first(events, "failed")["message"], None]
    assert (model["kind"], script["kind"]) == ("model", "script")
    summary = nbprofile.Run(model).summary
    assert summary[["rounds", "iterations", "accuracy", "threads"]].tolist() == [2, 6, 1, 2]
    assert summary["latency_ms"] == pytest.approx((0.019256 + 0.020919) / 2)
    assert model["environment"]["peaks"] == _first(events, "peaks")["peaks"]
    assert len(model["monitor"]) > 1
    assert [(kernel["layer"], kernel["calls"]) for kernel in script["kernels"]] == [("scores", 5)]
    assert not {"modules", "timeline"} & {*model, *script}


def test_modules_and_a_timeline_reach_the_record(events, collect):
    _first(events, "round").update(modules=MODULES, timeline=TIMELINE)
    models = _first(events, "script")["models"]
    models.append({**models[0], "calls": 50, "modules": MODULES, "timeline": TIMELINE})
    models[0]["timeline"] = [{**TIMELINE[0], "name": "of the model that took less time"}]
    (model, script), _ = collect(events)
    assert (model["modules"], model["timeline"]) == (MODULES, TIMELINE)
    assert script["modules"] == [{**module, "model": "tiny.xml #2"} for module in MODULES]
    assert script["timeline"] == TIMELINE


def test_a_long_timeline_loses_its_shortest_spans():
    spans = [{"start_ms": start, "duration_ms": 1 + start % 2} for start in range(20_000)]
    assert longest_spans(spans[::-1]) == spans[1::2]


@pytest.mark.parametrize(
    ("kind", "change", "named"),
    [
        ("progress", {"text": 3}, "$.text"),
        ("model", {"variant": -1}, "$.variant"),
        ("round", {"timeline": [{**TIMELINE[0], "duration_ms": -1}]}, "$.timeline[0].duration_ms"),
        ("round", {"kernels": [{"name": "scores"}]}, "$.kernels[0]"),
        ("round", {"event": "unheard of"}, "unheard of"),
    ],
)
def test_an_event_that_is_not_as_declared_is_named_and_makes_no_run(events, collect, kind, change, named):
    _first(events, kind).update(change)
    records, errors = collect(events)
    assert not records
    assert "cannot be read" in errors[0]
    assert named in errors[0]


def test_a_run_is_kept_when_a_later_event_cannot_be_read(events, collect):
    _first(events, "script")["wall_ms"] = 0
    (record,), errors = collect(events)
    assert (record["kind"], errors[0]) == ("model", None)
    assert "$.wall_ms" in errors[2]
