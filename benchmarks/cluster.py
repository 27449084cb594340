"""What nbprofile adds to a scheduler. `slurm` starts a real one, and needs root."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

import nbprofile
from nbprofile.hosts.schedulers import node_types, pbs
from nbprofile.hosts.schedulers import slurm as slurm_module

JOBS = 20


def slurm():
    script, folder = Path(__file__).parent.parent / "tests/support/slurm.sh", Path(tempfile.mkdtemp(prefix="slurm-"))
    work = harness.WORK / "work.py"
    work.write_text("import time\ntime.sleep(2)\n")
    # Each partition is a node type, and so a job.
    partitions = "\n".join(f"PartitionName=p{number} Nodes=n{1 + number % 2} State=UP" for number in range(JOBS))

    def by_hand():
        (harness.WORK / "job.sh").write_text(f"#!/bin/sh\n{sys.executable} {work}\n")
        for number in range(JOBS):
            subprocess.run(["sbatch", "-Q", "-c2", f"-pp{number}", "-o/dev/null", harness.WORK / "job.sh"], check=True)
        while subprocess.run(["squeue", "-h"], capture_output=True, check=True).stdout:
            time.sleep(0.5)

    def ours():
        queries.write_text("")
        assert len(nbprofile.sweep(work, on=[f"hpc:p{number}" for number in range(JOBS)]).runs) == JOBS
        counts.append(len(queries.read_text()))

    try:
        subprocess.run([script, "start", folder], check=True, env={**os.environ, "EXTRA": partitions})
        squeue, queries = folder / "bin/squeue", folder / "queries"
        squeue.write_text(squeue.read_text().replace("\n", f"\necho >> {queries}\n", 1))
        os.environ["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
        nbprofile.machines.add("hpc", "local", dir=str(harness.WORK / "hpc"))
        ratios, counts = [], []
        for _ in range(2):
            seconds = {}
            for action in random.sample([by_hand, ours], 2):
                started = time.perf_counter()
                action()
                seconds[action] = time.perf_counter() - started
            ratios.append(seconds[ours] / seconds[by_hand])
    finally:
        subprocess.run([script, "stop", folder], check=True)
        shutil.rmtree(folder)
    measured = f"{', '.join(f'{ratio:.2f}' for ratio in ratios)}; by hand {seconds[by_hand]:.0f} s"
    harness.report(f"{JOBS} jobs over hand-written sbatch", measured, "at most 1.2", statistics.median(ratios) <= 1.2)
    harness.report(f"status queries for all {JOBS} jobs", str(counts), f"fewer than {JOBS}", max(counts) < JOBS)


def node_lists():
    formats = {
        "pbsnodes": (
            pbs.Torque().parse_nodes,
            "n{0}\n     state = free\n     np = 8\n     properties = kind{1},rack{2}\n\n",
        ),
        "sinfo": (slurm_module.parse_nodes, "n{0}|main*|idle|8|64000|(null)|kind{1},rack{2}\n"),
    }
    for name, (parse, pattern) in formats.items():
        times = {500: [], 5000: []}
        for _ in range(9):
            for count, found in times.items():
                text = "".join(pattern.format(number, number % 7, number // 40) for number in range(count))
                started = time.perf_counter()
                node_types.node_types(parse(text))
                found.append(time.perf_counter() - started)
        ratio = statistics.median(large / small for small, large in zip(*times.values(), strict=True))
        harness.report(f"{name}, 5,000 nodes over 500", f"{ratio:.1f}", "linear: at most 12", ratio <= 12)


if __name__ == "__main__":
    harness.main([node_lists, slurm])
