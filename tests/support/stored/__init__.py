"""Runs of `models.cnn()` and `models.hostile()` that release 0.1.0 measured, for tests that need no new measurement."""

from pathlib import Path

import nbprofile


def both_runtimes():
    return nbprofile.compare(Path(__file__).with_name("both-runtimes.nbprofile"))


def hostile_run():
    return nbprofile.load(Path(__file__).with_name("hostile.nbprofile"))
