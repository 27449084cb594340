"""A runtime that another package brings, through its entry point."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import nbprofile
from nbprofile.models.catalogue import runtimes_for
from nbprofile.notebook.dashboard import device_picker
from nbprofile.worker.shared.runtimes import known_runtimes
from tests.hosts.conftest import dot_ssh, register, serve, server  # noqa: F401
from tests.support import models, widgets
from tests.support.running import QUICK_FLAGS, command, quick, quick_sweep, refusal, wait_for
from tests.support.widgets import driven_dashboard


def _install(site, name, target):
    """Write the metadata that pip writes for a package with this entry point."""
    info = site / f"{name}_runtime-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}-runtime\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[nbprofile.runtimes]\n{name} = {target}\n")
    known_runtimes.cache_clear()


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch, empty_store):
    folder = tmp_path / "site"
    shutil.copytree(Path(__file__).parent / "support/toy_runtime", folder / "toy_runtime")
    _install(folder, "toy", "toy_runtime:RUNTIME")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    yield folder
    known_runtimes.cache_clear()


def test_it_is_swept_against_openvino_layer_by_layer(cnn):
    both = quick_sweep(cnn, runtime=["openvino", "toy"], precision="fp32", batch=2, streams=2)
    assert both.summary["runtime"].tolist() == ["openvino", "toy"]
    assert both.summary["output_error"][1] < 1e-4
    matched = both.layers.query("matched")
    assert {"stem", "heavy", "tail", "pool", "fc"} <= set(matched["group"])
    assert [sorted(names) for names in matched.query("group == 'stem'")["sources"]] == [
        ["stem", "stem.bn", "stem.relu"]
    ] * 2
    layers = both.runs[1].layers.set_index("layer")
    assert set(layers.index) == {node.name for node in models.cnn().graph.node}
    assert (layers["time_ms"] > 0).all()
    assert layers.loc["heavy", "flops"] == pytest.approx(2 * 2 * 32 * 32 * 32 * 32 * 9, rel=0.01)
    ignored = "Toy interpreter runs one call at a time, so `streams` was ignored. Raise `batch`."
    assert ignored in both.runs[1].advice["message"].tolist()
    assert nbprofile.load(both.runs[1].id).summary["runtime"] == "toy"


def test_the_command_line_runs_it_and_its_devices_are_listed(cnn):
    done = command("run", cnn, "-r", "toy", *QUICK_FLAGS, "--json")
    assert "heavy" in [row["layer"] for row in json.loads(done.stdout)["layers"]], done.stderr
    assert "toy" in nbprofile.devices().set_index("device").loc["CPU", "runtimes"]


def test_the_dashboard_offers_it_for_the_models_that_it_reads(monkeypatch):
    # The driver remembers the devices that other tests found, without this runtime.
    monkeypatch.setattr(widgets, "_local_devices", device_picker._local_devices)
    assert runtimes_for("m.onnx") == ["openvino", "onnxruntime", "toy"]
    assert runtimes_for("m.tflite") == ["openvino"]
    with driven_dashboard() as user:
        box = user.one("Checkbox", description="Toy interpreter")
        wait_for(lambda: "looking for more devices" not in user.sees("This machine"))
        box.value = True
        user.sees("'toy'")


def test_what_its_row_lacks_is_refused(cnn, tmp_path):
    (tmp_path / "m.pbtxt").write_text("node {}")
    assert "Toy interpreter runs only the formats onnx" in refusal(tmp_path / "m.pbtxt", runtime="toy")
    assert "toy cannot time a training step" in refusal(cnn, runtime="toy", mode="train")
    assert "int8 does not run on toy" in refusal(cnn, runtime="toy", precision="int8")


def test_its_own_refusal_reaches_the_user_as_it_was_written(tmp_path):
    content = models.single("Relu", [1, 4])
    content.graph.node[0].domain = content.opset_import.add(domain="other", version=1).domain
    message = refusal(models.save(content, tmp_path / "m.onnx"), runtime="toy")
    assert message.startswith("The runtime could not load m.onnx: ")
    assert message.endswith("Use only standard operators.")


def test_a_broken_package_is_named_and_leaves_the_others(site):
    _install(site, "broken", "no_such_module:RUNTIME")
    with pytest.warns(UserWarning, match="The runtime broken is left out: no_such_module:RUNTIME cannot be loaded"):
        assert list(known_runtimes())[-2:] == ["tensorflow", "toy"]


def test_another_machine_needs_its_package_and_not_nbprofile(cnn, site, tmp_path, server, register):  # noqa: F811
    there = shutil.copytree(site, tmp_path / "there")
    (there / "nbprofile.py").write_text("raise ImportError('This machine has no nbprofile.')")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={there} exec {sys.executable} "$@"\n')
    python.chmod(0o700)
    register(server, python=python)
    assert "heavy" in quick(cnn, runtime="toy", on="lab").layers["layer"].tolist()
    shutil.rmtree(there / "toy_runtime-1.0.dist-info")
    assert "provides the runtime toy. Install the one that does" in refusal(cnn, runtime="toy", on="lab")
