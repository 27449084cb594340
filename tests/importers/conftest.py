import subprocess
import sys
from pathlib import Path

import pytest

import nbprofile


@pytest.fixture
def load(tmp_path):
    """Loads text or bytes from a file whose name says nothing."""

    def from_content(content, name="saved"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return nbprofile.load(tmp_path / name)

    return from_content


@pytest.fixture(scope="session")
def benchmark_app(cnn, tmp_path_factory):
    """Runs the real tool, and returns its report's folder. Its console log and execution graph lie beside that."""

    def run(*flags):
        folder = tmp_path_factory.mktemp("benchmark") / "report"
        folder.mkdir()
        command = [Path(sys.executable).with_name("benchmark_app"), "-m", cnn, "-niter", "20", "-report_folder", folder]
        with (folder.parent / "log").open("w") as log:
            subprocess.run([*command, "-exec_graph_path", folder.parent / "g.xml", *flags], stdout=log, check=True)
        return folder

    return run


@pytest.fixture(scope="session")
def report(benchmark_app):
    return benchmark_app("-hint", "latency", "-report_type", "average_counters", "-pc")
