"""The dashboard in a real JupyterLab and Notebook, in Chromium. The tests are one user's sitting, in order."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import nbprofile
from tests.support import models, sshd
from tests.support.jupyter import NOTEBOOK, in_kernel, jupyter_command, jupyter_server, run_all_cells, watched_page
from tests.support.running import files_holding, is_alive, need, wait_for, workers_of

PASSPHRASE = "open sesame 4711"
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def address(folder, softgpu):
    env = {**softgpu, "NBPROFILE_HOME": str(folder / ".store"), "HOME": str(folder), "SSH_AUTH_SOCK": ""}
    with jupyter_server(folder, env) as url:
        yield url


@pytest.fixture(scope="module")
def page(browser, address):
    with watched_page(browser) as opened:
        opened.goto(address())
        run_all_cells(opened)
        yield opened


@pytest.fixture
def board(page):
    return page.locator(".nbp-dashboard")


@pytest.fixture(scope="module")
def server():
    need(sshd.SSHD)
    started = sshd.Server()
    shutil.copy(f"{sshd.make_key(started.folder / 'locked', PASSPHRASE)}.pub", started.folder / "id.pub")
    yield started
    started.close()


def _open(board, title):
    board.locator(".lm-TabBar-tab", has_text=title).click()


def _click(board, label):
    board.get_by_role("button", name=label, exact=True).click()


def test_a_run_leaves_the_kernel_free_and_can_be_cancelled(page, board):
    board.get_by_label("Data, accuracy").check()
    board.get_by_label("Seconds").fill("300")
    expect(board).to_contain_text("seconds=300")
    _click(board, "Run")
    expect(board).to_contain_text("round 1")
    workers = workers_of(int(in_kernel(page, "import os; print(os.getpid())")))
    _click(board, "Cancel")
    wait_for(lambda: not any(map(is_alive, workers)), seconds=3)
    expect(board).to_contain_text("Cancelled.")


def test_a_model_larger_than_jupyters_messages_is_uploaded(board, tmp_path, folder):
    model = models.encoder()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(3_000_000, dtype="f"), "ballast"))
    path = models.save(model, tmp_path / "large.onnx")
    _click(board, "Upload")
    board.locator("input[type=file]").set_input_files(path)
    expect(board.get_by_placeholder("batch, sequence")).to_have_count(2)
    assert next(folder.glob(".store/uploads/*/large.onnx")).read_bytes() == path.read_bytes()


def test_a_variables_inputs_are_shown(page, board, cnn):
    in_kernel(page, f"import openvino; network = openvino.Core().read_model({str(cnn)!r})")
    _click(board, "Variable")
    expect(board.get_by_placeholder("1, 3, 32, 32")).to_be_visible()
    expect(board).to_contain_text("nbp.profile(network,")


def test_a_machine_is_added_with_its_questions_and_no_secret_is_kept(page, board, server, folder):
    _open(board, "Machines")
    board.get_by_label("More settings").check()
    typed = {"lab": "lab", "user@host": server.target, "those in": server.folder / "locked", "3.9": sys.executable}
    for placeholder, value in typed.items():
        board.get_by_placeholder(placeholder).fill(str(value))
    _click(board, "Add")
    expect(board).to_contain_text(server.fingerprint)
    board.locator("form input").fill("yes")
    _click(board, "Answer")
    board.locator("input[type=password]").fill(PASSPHRASE)
    state = "import ipywidgets; print(ipywidgets.Widget.get_manager_state())"
    assert "Passphrase for" in (while_typed := in_kernel(page, state))
    _click(board, "Answer")
    expect(board).to_contain_text("Added lab")
    expect(board.locator("input[type=password]")).to_have_count(0)
    assert PASSPHRASE not in while_typed + in_kernel(page, state)
    assert not files_holding(PASSPHRASE, folder)


def test_cpu_gpu_and_an_ssh_machine_are_compared_and_a_bar_selects_its_layer(page, board):
    _open(board, "Profile")
    _click(board, "Demo")
    board.locator("select:visible").select_option("detector")
    board.get_by_label("GPU").check()
    board.get_by_label("CPU").nth(1).check()
    board.get_by_label("Rounds").fill("1")
    board.get_by_label("Seconds").fill("0.05")
    expect(board).to_contain_text("seconds=0.05")
    _click(board, "Run")
    expect(board.locator(".nbp-lead").first).to_contain_text("GPU")
    printed = in_kernel(page, "print(dashboard.result.summary[['device', 'machine']].to_json(orient='values'))")
    assert json.loads(printed) == [["CPU", "local"], ["GPU", "local"], ["CPU", "lab"]]

    board.get_by_role("tab", name="Layers").click()
    chart = board.locator(".nbp-chart:visible")
    expect(chart.locator(".point")).to_have_count(15)
    row = chart.locator(".ytick").all_text_contents().index("conv2")
    chart.locator(".trace.bars").nth(1).locator(".point").nth(row).click(force=True)
    expect(board.locator(".nbp-selected")).to_have_text("conv2")
    for shown in ("1×8×16×16 → 1×16×8×8", "conv2, relu2", "convolution_gpu", "CPU, lab"):
        expect(board.locator(".nbp-details")).to_contain_text(shown)


def test_the_exported_report_opens_offline(board, folder, browser):
    _click(board, "Export")
    expect(board).to_contain_text("Wrote nbprofile-")
    (path,) = folder.glob("*.html")
    assert len(nbprofile.compare(path).runs) == 3
    with watched_page(browser, offline=True) as report:
        report.goto(path.as_uri())
        expect(report.locator(".nbp-chart").first.locator(".point")).to_have_count(3)


def test_runs_are_ticked_and_compared_in_the_history(page, board):
    _open(board, "History")
    for name in ("demo:detector on GPU", "demo:detector on CPU"):
        board.get_by_role("checkbox", name=name, exact=True).click()
    _click(board, "Compare")
    expect(board.locator(".nbp-title")).to_have_text("demo:detector: CPU against GPU")


def test_results_show_after_a_reload_and_in_a_dark_notebook_7(page, board, browser, address, folder):
    # The command does nothing while an automatic save is under way.
    wait_for(lambda: jupyter_command(page, "docmanager:save") or "CPU against GPU" in (folder / NOTEBOOK).read_text())
    page.reload()
    expect(board.locator(".nbp-chart:visible .point").first).to_be_attached()
    with watched_page(browser, color_scheme="dark") as classic:
        classic.goto(address(f"notebooks/{NOTEBOOK}"))
        expect(classic.locator(".nbp-dashboard .nbp-chart:visible .point").first).to_be_attached()
        expect(classic.locator(".nbp-dashboard .nbp-title")).to_have_css("color", "rgb(255, 255, 255)")
