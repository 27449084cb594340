"""%nbprofile in a real kernel."""

import json
import shutil

import pytest
from jupyter_client.manager import start_new_kernel

import nbprofile
from nbprofile.storage import store
from tests.support.records import compared, record
from tests.support.records import kernel as layer
from tests.support.running import is_alive, wait_for, workers_of

QUICK = "--rounds 1 -t 0.05"


@pytest.fixture(scope="module")
def kernel(shared_store):
    manager, client = start_new_kernel(kernel_name="python3")
    client.execute_interactive("%load_ext nbprofile", timeout=60)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def cell(kernel):
    def execute(code):
        messages = []
        kernel[1].execute_interactive(code, timeout=120, output_hook=messages.append)
        return [{"type": message["msg_type"], **message["content"]} for message in messages]

    return execute


def _printed(outputs):
    return "".join(output["text"] for output in outputs if output["type"] == "stream")


def test_a_run_is_returned_and_shown_with_a_chart(cell, cnn, tmp_path):
    path = shutil.copy(cnn, tmp_path / "it's {a} $model.onnx")
    cell(f"import numpy; path, size, data = {str(path)!r}, 2, numpy.ones((4, 3, 32, 32))")
    measuring = cell(f"run = %nbprofile run {{path}} -b {{size * 2}} --data {{data}} --threads 1 {QUICK}")
    bars = [output["data"]["text/html"] for output in measuring if output["type"] == "update_display_data"]
    assert "<progress" in bars[0]
    assert bars[-1] == ""
    assert _printed(cell("print(type(run).__name__, run.summary['batch'])")) == "Run 4\n"

    table, chart = (output["data"] for output in cell("run") if output["type"] == "display_data")
    assert "Latency" in table["text/html"]
    assert chart["application/vnd.plotly.v1+json"]["layout"]["yaxis"]["ticktext"][0] == "heavy"
    assert "heavy" in chart["text/html"]
    assert len(json.dumps([table, chart])) < 50_000


def test_a_comparison_is_shown_with_its_explanation(cell):
    both_runtimes = compared(
        record([3.0, 3.1, 2.9], [layer("heavy", 2.0)]),
        record([6.0, 6.1, 5.9], [layer("heavy", 5.0)], runtime="onnxruntime"),
    )
    for run in both_runtimes.runs:
        store.save(run._record)
    outputs = cell(f"%nbprofile compare {' '.join(run.id for run in both_runtimes.runs)}")
    table, chart = (output["data"] for output in outputs if output["type"] == "display_data")
    assert both_runtimes.summary["explanation"][1][:30] in table["text/html"]
    assert "outside layers" in chart["text/html"]


@pytest.mark.parametrize(
    ("line", "expected"), [("run absent.onnx", "does not exist"), ("run {nothing}", "nothing"), ("run 'open", "quote")]
)
def test_an_error_is_one_line(cell, line, expected):
    (error,) = [output for output in cell(f"%nbprofile {line}") if output["type"] == "error"]
    (shown,) = error["traceback"]
    assert expected in shown


def test_help_leaves_the_kernel_running(cell):
    outputs = cell("%nbprofile run --help")
    assert "--cut-at" in _printed(outputs)
    assert "error" not in [output["type"] for output in outputs]


@pytest.mark.timed
def test_an_interrupt_stops_the_worker_within_a_second(kernel, cell, cnn):
    manager, client = kernel
    sent = client.execute(f"%nbprofile run {cnn} -t 300")
    workers = workers_of(manager.provisioner.pid)
    manager.interrupt_kernel()
    wait_for(lambda: not any(map(is_alive, workers)), seconds=1)
    reply = wait_for(lambda: (found := client.get_shell_msg(timeout=30))["parent_header"]["msg_id"] == sent and found)
    assert reply["content"]["ename"] == "KeyboardInterrupt"


LOOP = "for _ in range(5):\n    result = compiled([numpy.ones((1, 3, 32, 32), 'f')])"
HOOKED = "print(openvino.Core.compile_model.__code__.co_filename.endswith('_ov_api.py'))"


def test_a_cell_keeps_its_variables_and_shows_its_layers(cell, cnn):
    outputs = cell(
        f"%%nbprofile --name loop\nimport numpy, openvino\ncompiled = openvino.compile_model({str(cnn)!r})\n{LOOP}"
    )
    assert "heavy" in next(output for output in outputs if output["type"] == "display_data")["data"]["text/html"]
    assert _printed(cell(f"print(result[0].shape); {HOOKED}")) == "(1, 10)\nTrue\n"
    layers = nbprofile.load("loop").layers.set_index("layer")
    assert layers.loc["heavy", ["model", "calls"]].tolist() == ["cnn.onnx", 5]


def test_hooks_are_removed_after_an_exception(cell):
    outputs = cell("%%nbprofile\nimport openvino\n1 / 0")
    assert [output["ename"] for output in outputs if output["type"] == "error"] == ["ZeroDivisionError"]
    assert _printed(cell(HOOKED)) == "True\n"


def test_a_model_compiled_before_the_cell_gets_told_what_to_do(cell, cnn):
    cell(f"import numpy, openvino\ncompiled = openvino.compile_model({str(cnn)!r})")
    (shown,) = [output for output in cell(f"%%nbprofile\n{LOOP}") if output["type"] == "display_data"]
    assert "into the same cell" in shown["data"]["text/html"]


def test_a_cell_can_run_as_a_script(cell):
    cell("%%nbprofile --on local --name away\nprint('result' in globals())")
    assert nbprofile.load("away").environment["output"] == "False\n"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("%nbprofile co", "%nbprofile compare"),
        ("x = %nbprofile run --cu", "x = %nbprofile run --cut-at"),
        ("%nbprofile run demo:mob", "%nbprofile run demo:mobilenet"),
        ("%nbprofile run -r onnx", "%nbprofile run -r onnxruntime"),
        ("%nbprofile machine no", "%nbprofile machine nodes"),
        ("%%nbprofile --on lo", "%%nbprofile --on local"),
    ],
)
def test_tab_completes_commands_flags_and_values(kernel, typed, expected):
    found = kernel[1].complete(typed, reply=True, timeout=60)["content"]
    assert expected in [typed[: found["cursor_start"]] + match for match in found["matches"]]


def test_the_magic_has_help(kernel):
    (page,) = kernel[1].execute("%nbprofile?", reply=True, timeout=60)["content"]["payload"]
    assert "opens the dashboard" in page["data"]["text/plain"]


def test_a_module_of_the_notebook_is_captured_in_a_cell(cell):
    cell("import torch\nnet, call = torch.nn.Sequential(torch.nn.Linear(8, 8)), torch.nn.Module.__call__")
    cell("%%nbprofile --name stepping\nfor _ in range(3):\n    net(torch.rand(2, 8)).sum().backward()")
    layers = nbprofile.load("stepping").layers
    assert list(zip(layers["layer"], layers["phase"], strict=True))[::3] == [("0", "forward"), ("0", "backward")]
    assert _printed(cell("print(torch.nn.Module.__call__ is call)")) == "True\n"
