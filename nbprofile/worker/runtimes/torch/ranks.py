"""Data parallelism. The measuring process is rank 0, and has each other rank do a step whenever it does one."""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import torch

from ...shared.messages import Variant
from ...system.processes import end_with_parent
from . import settings
from .steps import Step

_ENTRY = str(Path(__file__).parents[2] / "__main__.py")


def _join(step: Step, rank: int, ranks: int, meeting: str) -> None:
    if not step.trains:
        return
    # All ranks are on this machine, and listen to no other.
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    backend, store = "nccl" if step.place.type == "cuda" else "gloo", torch.distributed.FileStore(meeting, ranks)
    torch.distributed.init_process_group(
        backend, store=store, rank=rank, world_size=ranks, timeout=timedelta(minutes=10)
    )
    step.module = torch.nn.parallel.DistributedDataParallel(
        step.model, find_unused_parameters=step.leaves_weights_unused()
    )


def _watch(process: subprocess.Popen[bytes], rank: int) -> None:
    """A collective would wait for a dead rank until its timeout."""
    print(f"Rank {rank} ended with status {process.wait()}.", file=sys.stderr, flush=True)
    os._exit(1)


class Ranks:
    def __init__(self, variant: Variant, places: Sequence[torch.device]) -> None:
        meeting = os.path.join(variant["folder"], f"ranks-{secrets.token_hex(4)}")
        self._others = []
        for rank in range(1, len(places)):
            process = subprocess.Popen(
                [sys.executable, _ENTRY, "--rank"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            assert process.stdin
            assert process.stdout
            process.stdin.write(json.dumps([variant, rank, meeting]).encode() + b"\n")
            process.stdin.flush()
            self._others.append((process, process.stdin.fileno(), process.stdout.fileno()))
        self.step = Step(variant, places[0], len(places))
        for rank, (process, _, _) in enumerate(self._others, 1):
            threading.Thread(target=_watch, args=(process, rank), daemon=True).start()
        self.pids = [process.pid for process, _, _ in self._others]
        _join(self.step, 0, len(places), meeting)
        self._await()

    def _await(self) -> None:
        for _, _, done in self._others:
            os.read(done, 1)

    def run(self) -> None:
        for _, go, _ in self._others:
            os.write(go, b".")
        self.step.run()
        self._await()


def main() -> None:
    end_with_parent()
    # What the model prints must not be taken for a signal.
    done = os.dup(1)
    os.dup2(2, 1)
    variant, rank, meeting = json.loads(sys.stdin.buffer.readline())
    places = settings.places(variant["device"])
    step = Step(variant, places[rank], len(places))
    _join(step, rank, len(places), meeting)
    while os.write(done, b".") and os.read(0, 1):
        step.run()
        step.restore()
    os._exit(0)
