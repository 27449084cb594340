"""The example notebooks, on a machine that has no GPU, SSH host or cluster."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
# What each must come to show.
EXPECTED = {
    "1-quick-start": "Slowest layers",
    "2-cpu-against-gpu": "no GPU that OpenVINO can use",
    "3-remote-machine": "No SSH machine",
    "4-cluster": "No cluster",
    "5-dashboard": "nbprofile dashboard",
    "6-what-to-ship": "The best set-up is",
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_with_what_there_is(path, tmp_path):
    notebook = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}).execute()
    assert EXPECTED[path.stem] in str([cell.get("outputs") for cell in notebook.cells])
