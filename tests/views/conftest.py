"""Views are tested on stored runs, in place of the measured ones of the same names."""

import pytest

from tests.support import stored


@pytest.fixture(scope="module")
def both_runtimes():
    return stored.both_runtimes()


@pytest.fixture(scope="module")
def cnn_run(both_runtimes):
    return both_runtimes.runs[0]


@pytest.fixture(scope="module")
def hostile_run():
    return stored.hostile_run()
