"""What nbprofile itself costs: importing it, and its time and memory on very large models."""

import json
import statistics
import subprocess
import sys
import time
import tracemalloc

import harness

import nbprofile
from nbprofile.storage import fileformat


def _import_s(module):
    code = f"import time; started = time.perf_counter(); import {module}; print(time.perf_counter() - started)"
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def importing():
    ratio = statistics.median(_import_s("nbprofile") / _import_s("pandas") for _ in range(7))
    harness.report("import nbprofile over import pandas", f"{ratio:.4f}", "under 0.25", ratio < 0.25)


def _client(path):
    run = nbprofile.profile(path, rounds=1, seconds=0.2)
    run.export(harness.WORK / "layers.csv"), run.advice, run.plot(), str(run)
    return run


def _worker_counters(path):
    """Returns the worker's own work on a compiled model: reading three intervals, and listing the kernels."""
    from nbprofile.worker.runtimes.openvino import BACKEND
    from nbprofile.worker.runtimes.session import Counting

    variant = {"model": path, "label": "chain", "format": "ir", "device": "CPU", "seed": 0}
    session = BACKEND.open_session(variant, Counting({"devices": ["CPU"], "streams": 1, "threads": 1, "requests": 1}))

    def work():
        for _ in range(3):
            session.call()
            session.read_counters(1)
        session.kernels([2]), session.graph()

    return work


def _cost(work):
    """This process's CPU seconds, and the peak of its Python allocations."""
    started = time.process_time()
    work()
    seconds = time.process_time() - started
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def scaling():
    _client(harness.chain(10))
    costs = []
    for path in (harness.chain(1_000), harness.chain(10_000)):
        parts = _cost(lambda path=path: _client(path)), _cost(_worker_counters(path))
        costs.append([sum(values) for values in zip(*parts, strict=True)])
    for what, small, large, scale, unit in zip(("time", "memory"), *costs, (1, 2**20), ("s", "MB"), strict=True):
        measured = f"{large / small:.1f} ({small / scale:.2f} to {large / scale:.2f} {unit})"
        harness.report(f"our own {what}, 10,000 layers over 1,000", measured, "at most 12", large / small <= 12)


def _stretched(record, copies):
    """A stored run of a model made of so many copies of the measured one."""
    parts = json.dumps([record["kernels"], record["graph"]["nodes"], record["graph"]["tensors"]])
    kernels, nodes, tensors = [], [], {}
    for number in range(copies):
        more = json.loads(parts.replace('"layer', f'"block{number}.layer'))
        kernels += [{key.rpartition(".")[2]: value for key, value in kernel.items()} for kernel in more[0]]
        nodes += more[1]
        tensors.update(more[2])
    stretched = {**record, "kernels": kernels, "graph": {**record["graph"], "nodes": nodes, "tensors": tensors}}
    path = harness.WORK / f"{record['id']}-{copies}.nbprofile"
    path.write_bytes(fileformat.encode([stretched]))
    return path


def comparing():
    pair = nbprofile.sweep(harness.chain(1_000), runtime=["openvino", "onnxruntime"], rounds=3, seconds=0.2).runs
    files = {copies: [_stretched(run._record, copies) for run in pair] for copies in (10, 100)}
    loading, analysing = {10: [], 100: []}, {10: [], 100: []}
    for _ in range(5):
        for copies, paths in files.items():
            started = time.perf_counter()
            runs = [nbprofile.load(path) for path in paths]
            loaded = time.perf_counter()
            comparison = nbprofile.compare(*runs)
            groups, _, _ = len(comparison.layers) // 2, comparison.summary, comparison.advice
            analysing[copies].append(time.perf_counter() - loaded)
            loading[copies].append(loaded - started)
            assert groups >= 990 * copies
            del runs, comparison
    small, large, load = (statistics.median(times) for times in (analysing[10], analysing[100], loading[10]))
    measured = f"{small / load:.1f} ({small:.2f} s against {load:.2f} s)"
    harness.report("comparing two runs of 10,000 layers over loading them", measured, "under 5", small / load < 5)
    harness.report("comparing 100,000 layers over 10,000", f"{large / small:.1f}", "at most 12", large / small <= 12)


if __name__ == "__main__":
    harness.main([importing, scaling, comparing])
