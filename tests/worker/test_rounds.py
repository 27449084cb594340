"""The loop of rounds, on variants that measure nothing."""

import pytest

from nbprofile.worker.measure import rounds
from nbprofile.worker.protocol import Failure

pytestmark = pytest.mark.quick


def _run(fixed_rounds, latency_ms):
    """What happened to which variant, in order. `latency_ms` gets the variant's number and the round's."""
    happened = []

    def emit(event):
        happened.append((event["event"], event["variant"]))

    def measure(participants, current):
        for each in sorted(participants, key=lambda each: each.index):
            with each.failing_alone():
                each.history.append([latency_ms(each.index, current.number)])
                happened.append(("measured", each.index))
            yield each

    rounds.run([rounds.Participant(index, {}, fixed, emit) for index, fixed in enumerate(fixed_rounds)], measure, emit)
    return happened


def test_a_variant_is_finished_as_soon_as_it_has_had_its_rounds():
    assert _run([1, 2], lambda *_: 1) == [
        ("measured", 0),
        ("finished", 0),
        ("measured", 1),
        ("measured", 1),
        ("finished", 1),
    ]


@pytest.mark.parametrize(("spread", "expected"), [(0.001, 3), (0.5, 10)])
def test_rounds_go_on_until_the_latency_is_precise_or_the_most_are_done(spread, expected):
    assert _run([None], lambda _, number: 1 + spread * (number % 2)) == [("measured", 0)] * expected + [("finished", 0)]


def test_a_failure_ends_only_its_variant():
    def latency_ms(index, number):
        if (index, number) == (0, 1):
            raise Failure("No memory.")
        return 1

    happened = _run([None, None], latency_ms)
    assert [what for what, index in happened if index == 0] == ["measured", "failed"]
    assert [what for what, index in happened if index == 1] == ["measured"] * 3 + ["finished"]
