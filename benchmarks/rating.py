"""How long a rating takes, and how well ratings of one machine agree."""

import itertools
import statistics
import subprocess
import time

import harness

# Five make ten pairs.
_RATINGS = 5


def agreement():
    import nbprofile

    def default_run_s():
        started = time.perf_counter()
        subprocess.run([harness.tool("nbprofile"), "run"], capture_output=True, check=True)
        return time.perf_counter() - started

    default_run_s()
    totals, ratios = [], []
    for _ in range(_RATINGS):
        run_s, started = default_run_s(), time.perf_counter()
        totals.append(nbprofile.rate().iloc[-1])
        ratios.append((time.perf_counter() - started) / run_s)
        print("       {score:.0f}, from {score_low:.0f} to {score_high:.0f}".format(**totals[-1]), flush=True)
    harness.report(
        "a rating's time over a default run's", harness.spread(ratios), "at most 30", statistics.median(ratios) <= 30
    )
    overlapping = sum(
        a.score_low <= b.score_high and b.score_low <= a.score_high for a, b in itertools.combinations(totals, 2)
    )
    harness.report("pairs of ratings whose intervals overlap", f"{overlapping} of 10", "at least 9", overlapping >= 9)
    widths = [total.score_high / total.score - 1 for total in totals]
    harness.report("their intervals", ", ".join(f"{width:.0%}" for width in widths), "within 15%", max(widths) <= 0.15)


if __name__ == "__main__":
    harness.main([agreement])
