"""How quickly the dashboard and the report appear, and how much a displayed run adds to a notebook."""

import json
import random
import shutil
import statistics
import subprocess
import sys
import time

import harness

_PAIRS = 9
_LIBRARIES = "import ipywidgets, anywidget, jinja2, msgspec"


def _seconds_of(code):
    timed = f"import time; t = time.perf_counter(); {code}; print(time.perf_counter() - t); import os; os._exit(0)"
    return float(subprocess.run([sys.executable, "-u", "-c", timed], capture_output=True, check=True).stdout)


def _interleaved(ours, peer):
    ratios = []
    for _ in range(_PAIRS):
        times = {side: side() for side in random.sample([ours, peer], 2)}
        ratios.append(times[ours] / times[peer])
    return ratios


def dashboard():
    from nbprofile.hosts import registry

    # A machine that never answers. Nothing listens on this port.
    registry.save(registry.Entry(registry.Machine("down", "me@127.0.0.1:9"), "available"))
    ratios = _interleaved(
        lambda: _seconds_of("import nbprofile; nbprofile.dashboard()"), lambda: _seconds_of(_LIBRARIES)
    )
    holds = statistics.median(ratios) <= 1.5
    harness.report("the dashboard over importing its libraries", harness.spread(ratios), "at most 1.5", holds)


def _runs():
    import nbprofile

    return [nbprofile.profile(harness.chain(layers), rounds=1, seconds=0.2) for layers in (100, 10_000)]


def outputs():
    from playwright.sync_api import sync_playwright

    from nbprofile.api.comparison import data_of
    from nbprofile.views.page.notebook import bundles

    runs = _runs()
    sizes = [len(json.dumps(bundles(data_of(run)), indent=1)) / 1000 for run in runs]
    measured = ", ".join(
        f"{size:.0f} KB with {len(run.layers):,} layers" for size, run in zip(sizes, runs, strict=True)
    )
    harness.report("a displayed run", measured, "under 150 KB", max(sizes) < 150)

    small, large = (run.export(harness.WORK / f"{run.id}.html") for run in runs)
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)

        def opening(path):
            with browser.new_context(offline=True) as context:
                page, started = context.new_page(), time.perf_counter()
                page.goto(path.as_uri())
                # All charts but the graph, which is drawn when it is scrolled to.
                page.wait_for_function("() => document.querySelectorAll('.cartesianlayer').length >= 5")
                return time.perf_counter() - started

        ratios = _interleaved(lambda: opening(large), lambda: opening(small))
    holds = statistics.median(ratios) <= 2
    harness.report("opening a report of 10,000 layers over one of 100", harness.spread(ratios), "at most 2", holds)


if __name__ == "__main__":
    harness.main([dashboard, outputs])
