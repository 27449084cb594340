"""Fixtures for the real Slurm of slurm.sh."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.running import need, need_root


@contextmanager
def started_slurm():
    need("slurmctld"), need_root()
    script, folder = Path(__file__).with_suffix(".sh"), Path(tempfile.mkdtemp(prefix="slurm-"))
    try:
        subprocess.run([script, "start", folder], check=True)
        yield folder
    finally:
        subprocess.run([script, "stop", folder], check=True)
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def slurm_folder():
    with started_slurm() as folder:
        yield folder


@pytest.fixture
def slurm(slurm_folder, monkeypatch):
    """Its commands are on the path for this test. Nodes that the test takes down come back."""
    monkeypatch.setenv("PATH", f"{slurm_folder}/bin:{os.environ['PATH']}")
    yield slurm_folder
    subprocess.run(["scancel", "--user=root"], check=True)
    subprocess.run(["scontrol", "update", "NodeName=n1,n2,n3", "State=RESUME"], capture_output=True)
