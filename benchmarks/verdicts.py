"""How often a verdict is wrong, and how often a real slowdown is found. Each part takes ten minutes or more."""

import contextlib
import subprocess
import sys
from collections import Counter

import harness

import nbprofile

_BURSTS = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.02, 0.5)
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(0.02, 1))
"""


def _model(planted=0):
    return harness.convolutions(10, 24, planted=planted)


@contextlib.contextmanager
def _bursty_load():
    with subprocess.Popen([sys.executable, "-c", _BURSTS]) as load:
        try:
            yield
        finally:
            load.kill()


def _against_itself(where):
    model = _model()
    verdicts = Counter(nbprofile.sweep([model, model]).summary["verdict"][1] for _ in range(60))
    wrong = verdicts["faster"] + verdicts["slower"]
    harness.report(
        f"a model against itself, {where}", f"{wrong} of 60 wrong: {dict(verdicts)}", "at most 3", wrong <= 3
    )


def quiet():
    _against_itself("with no load added")


def bursty():
    with _bursty_load():
        _against_itself("beside a bursty load")


def planted():
    """An eleventh convolution beside ten equal ones."""
    models, found, leading, ratios = [_model(), _model(planted=1)], 0, 0, []
    for _ in range(30):
        comparison = nbprofile.sweep(models)
        layers, row = comparison.layers, comparison.summary.iloc[1]
        found += row["verdict"] == "slower"
        leading += layers["group"][layers["delta_ms"].idxmax()] == "planted0"
        ratios.append(row["ratio"])
    harness.report("a planted 10% is found", f"{found} of 30; ratio {harness.spread(ratios)}", "24", found >= 24)
    harness.report("the planted layer leads the differences", f"{leading} of 30", "24", leading >= 24)


def gate():
    def stored(model):
        return nbprofile.profile(model).id

    def judged(base, new):
        command = [harness.tool("nbprofile"), "compare", base, new, "--fail-slower", "5%"]
        status = subprocess.run(command, capture_output=True).returncode
        assert status in (0, 1, 3)
        return status

    model, slower, planted, same = _model(), _model(planted=5), Counter(), Counter()
    base = stored(model)
    for number in range(20):
        if number % 2:
            planted[judged(base, stored(slower))] += 1
        unchanged = stored(model)
        same[judged(base, unchanged)] += 1
        base = unchanged
    caught, false = planted[1], same[1]
    harness.report("the gate passes 1.5 times", f"{planted[0]} of 10", "none", not planted[0])
    harness.report("the gate catches 1.5 times", f"{caught} of 10", "at least 9", caught >= 9)
    harness.report("the gate trips on an unchanged model", f"{false} of 20", "at most 1", false <= 1)


if __name__ == "__main__":
    harness.main([planted, gate, quiet, bursty])
