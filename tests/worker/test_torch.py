import copy
import io
import json
import os
import pickle
import subprocess
import sys
import time
import weakref
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch

import nbprofile
from nbprofile.models.formats import torch_files
from nbprofile.models.sources import demos
from nbprofile.worker import capture
from nbprofile.worker.measure import timing
from nbprofile.worker.runtimes.torch import unpickling
from nbprofile.worker.runtimes.torch.naming import Scope
from nbprofile.worker.runtimes.torch.rows import Rows
from nbprofile.worker.runtimes.torch.spans import MODULE, Event
from nbprofile.worker.runtimes.torch.steps import Step
from nbprofile.worker.runtimes.torch.twin import Twin
from tests.support.modules import LAG_MS, SHAPE, Lagging, seeded
from tests.support.running import quick_sweep, refusal
from tests.support.torch_sessions import sessions

LAYERS = ["stem", "norm", "act", "block.heavy", "add", "act#2", "mean", "fc", "mul"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "net.pt2"
    torch.export.save(torch.export.export(seeded().eval(), (torch.rand(SHAPE),)), path)
    return path


@pytest.fixture(scope="module")
def measured(exported):
    """One module in several ways, and its state before."""
    module = seeded()
    before = copy.deepcopy(module.state_dict())
    ways = [{}, {"runtime": "openvino"}, {"model": exported}, {"precision": "bf16", "cut_at": "stem"}]
    ways.append({"model": Lagging(), "mode": "train", "device": "cpu:0,1"})
    result = quick_sweep(module, shapes={"image": SHAPE}, variants=ways)
    assert result.summary["error"].tolist() == [None] * len(ways)
    return result, module, before


def test_each_module_and_functional_op_is_one_row(measured):
    layers = measured[0].runs[0].layers.set_index("layer")
    assert layers.index.tolist() == LAYERS
    assert layers["time_ms"].idxmax() == "block.heavy"
    assert layers.loc["block.heavy", ["op", "precision", "flops"]].tolist() == [
        "Conv2d",
        "fp32",
        2 * 8 * 24 * 24 * 48 * 48 * 9,
    ]
    assert measured[0].runs[0]._record["kernels"][LAYERS.index("add")]["reads"] == [2, 3]


def test_the_users_module_is_left_untouched(measured):
    _, module, before = measured
    assert module.training
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert not any(layer._forward_hooks for layer in module.modules())
    assert all(weight.grad is None and weight.requires_grad for weight in module.parameters())


def test_its_conversion_and_its_exported_file_align_with_it_and_agree(measured):
    assert measured[0].runs[2].layers["layer"].tolist() == LAYERS
    three = nbprofile.compare(measured[0].runs[:3])
    assert three.summary["output_error"].max() < 1e-5
    assert three.layers["matched"].all()
    converted = measured[0].runs[1].layers.set_index("layer")
    assert converted.loc["stem", "sources"] == ["stem", "norm", "act"]


def test_half_precision_and_a_cut(measured):
    run = measured[0].runs[3]
    assert (run.summary["precision"], run.layers["layer"].tolist()) == ("bf16", ["stem"])


def test_two_processes_train_together_and_backward_time_has_its_layer(measured):
    run = measured[0].runs[4]
    summary, backward = run.summary, run.layers.query("phase == 'backward'").set_index("layer")["time_ms"]
    assert backward.index.tolist() == ["loss", *reversed(LAYERS)]
    assert backward.idxmax() == "block.heavy"
    assert summary[["forward_ms", "backward_ms", "optimizer_ms"]].sum() == pytest.approx(summary["layers_ms"])
    assert (summary["mode"], summary["batch"]) == ("train", 2 * SHAPE[0])
    # Together they wait for the second process, in the collective. The first by itself does not.
    turns = run._record["rounds"][0]["turns"]
    assert min(latency_ms for turn in turns for latency_ms in turn["latency_ms"]) > LAG_MS
    assert summary["communication_ms"] > LAG_MS / 4
    efficiencies = [turn["alone_ms"] / np.median(turn["latency_ms"]) for turn in turns]
    assert summary["scaling_efficiency"] == pytest.approx(np.median(efficiencies))
    assert 0 < min(efficiencies) < 0.5
    assert "Scaling efficiency" in str(run)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet", "transformer", "rated-lstm"])
def test_a_twin_computes_what_its_onnx_form_does(name, tmp_path):
    network = {**demos.DEMOS, **demos.RATED}[name]()
    (tmp_path / "twin.npz").write_bytes(network.as_npz())
    twin, model = Twin(tmp_path / "twin.npz").eval(), network.as_onnx()
    shapes = {
        port["name"]: [2 if isinstance(dim, str) else dim for dim in port["dims"]] for port in twin.described["ports"]
    }
    inputs = {
        port["name"]: (np.random.default_rng(0).random(shapes[port["name"]]) + 0.5).astype(port["dtype"])
        for port in twin.described["ports"]
    }
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    (found,) = twin(**{key: torch.from_numpy(values) for key, values in inputs.items()}).values()
    np.testing.assert_allclose(found.detach(), expected, rtol=1e-3, atol=1e-4)
    assert {node.name for node in model.graph.node} <= set(dict(twin.named_modules()))


def test_a_torch_run_needs_none_of_the_other_libraries(tmp_path, empty_store):
    for name in ("openvino", "onnx", "onnxruntime", "plotly", "paramiko"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    code = "import nbprofile as n; run = n.profile('demo:transformer', runtime='torch', shapes={'input_ids': (1, 8)}, "
    code += "rounds=1, seconds=0.05); print(run); run.advice; print(run.layers.layer[:2].tolist())"
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, "PYTHONPATH": f"{tmp_path}:{os.getcwd()}"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.endswith("['embeddings.length', 'embeddings.positions']\n"), done.stderr


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_pickle_from_a_file_is_run(exported, tmp_path):
    trap, sprung = io.BytesIO(), tmp_path / "sprung"
    torch.save((_Trap(sprung),), trap)
    (tmp_path / "m.pt").write_bytes(trap.getvalue())
    assert "pass the module" in refusal(tmp_path / "m.pt")
    with zipfile.ZipFile(exported) as source, zipfile.ZipFile(tmp_path / "m.pt2", "w") as target:
        for name in source.namelist():
            target.writestr(name, trap.getvalue() if "sample_inputs" in name else source.read(name))
    assert "only tensors" in refusal(tmp_path / "m.pt2")
    with zipfile.ZipFile(tmp_path / "m.pt2", "a") as target:
        target.writestr("net/data/constants/opaque_obj_0", pickle.dumps(_Trap(sprung)))
    assert "never loaded from a file" in refusal(tmp_path / "m.pt2")
    assert not sprung.exists()


def test_a_notebooks_class_is_rebuilt_from_its_source_by_another_python(monkeypatch):
    def made(factor):
        class Local(dict):
            def twice(self, values):
                return [factor * value + len(super().keys()) for value in values]

        return Local()

    file = io.BytesIO()
    torch_files.Pickler(file).dump(made(2))
    monkeypatch.setattr(sys.implementation, "cache_tag", "cpython-399")
    monkeypatch.setattr(unpickling.marshal, "loads", None, raising=False)
    monkeypatch.setattr("cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID", {})
    code = made(2).twice.__code__
    rebuilt = unpickling.rebuild_code(
        "cpython-311", b"", torch_files._statement_of(code), "f", code.co_name, code.co_firstlineno
    )
    assert (rebuilt.co_code, rebuilt.co_freevars) == (code.co_code, code.co_freevars)
    assert "twice" in unpickling.Unpickler(io.BytesIO(file.getvalue())).load().twice.__name__


def test_what_cannot_work_says_what_to_do(cnn):
    hidden = {"shapes": SHAPE, "device": "cuda", "env": {"CUDA_VISIBLE_DEVICES": "-1"}}
    errors = quick_sweep(seeded(), variants=[{}, hidden, {"model": cnn}]).summary["error"]
    assert 'shapes={"image": (1, 3, 224, 224)}' in errors[0]
    assert 'PyTorch cannot use the device "cuda"' in errors[1]
    assert ("built for the CPU only" in errors[1]) == (torch.version.cuda is None and torch.version.hip is None)
    assert "runs modules" in refusal(cnn, mode="train")
    assert "cannot time a training step" in refusal(cnn, mode="train", runtime="openvino")


def test_on_a_gpu_a_rows_time_is_its_kernels_and_its_span_is_host_time():
    scopes = [Scope("", "", "Net", False), Scope("", "fc", "Linear", True)]
    events = [
        Event(f"{MODULE}0", 0, 100, 1, correlation=1),
        Event(f"{MODULE}1", 10, 40, 1, correlation=2),
        Event("aten::linear", 12, 38, 1, 7, 3),
        Event("aten::addmm", 14, 36, 1, 7, 4),
        Event("aten::view", 50, 52, 1, 8, 5),
        # The backward pass has a thread of its own.
        Event("autograd::engine::evaluate_function: AddmmBackward0", 200, 260, 2, 7, 6, maker=1),
        Event("aten::mm", 210, 250, 2, -1, 7),
        # The profiler's own work, which has its parent's id.
        Event("Activity Buffer Request", 20, 25, 1, -1, 4),
        Event("triton_kernel", 530, 570, 0, -1, 1, "cuda:0"),
        Event("sgemm", 30, 530, 0, -1, 4, "cuda:0"),
        Event("sgemm_nt", 530, 1530, 0, -1, 7, "cuda:0"),
        Event("nccl:all_reduce", 255, 258, 2, -1, 8),
        Event("ncclDevKernel_AllReduce", 1530, 1830, 0, -1, 8, "cuda:0"),
    ]
    rows = Rows(scopes)
    rows.add(events)
    found = [
        (k["name"], k["phase"], k["kernel"], k["time_ms"] * 1e6, k["host_ms"] * 1e6)
        for k in rows.kernels("", "cuda:0", True)
    ]
    expected = [
        ("fc", "forward", "sgemm", 500, 25),
        ("view", "forward", None, 0, 2),
        ("own_kernels", "forward", "triton_kernel", 40, 0),
        ("fc", "backward", "sgemm_nt", 1000, 60),
    ]
    assert found == [pytest.approx(row) for row in expected]
    assert rows.communication_ns == 300


TRAINING = """
import json, torch
from tests.support.modules import SHAPE, seeded
net = seeded()
optimizer = torch.optim.Adam(net.parameters())
for _ in range(25):
    loss = torch.nn.CrossEntropyLoss()(net(torch.rand(SHAPE)), torch.arange(8))
    optimizer.zero_grad(); loss.backward(); optimizer.step()
with torch.no_grad():
    for _ in range(3):
        net.eval()(torch.rand(SHAPE))
print(json.dumps(loss.item()))
"""


def test_a_scripts_training_is_captured_and_computes_the_same(tmp_path, capsys):
    (tmp_path / "train.py").write_text(TRAINING)
    run = nbprofile.profile(tmp_path / "train.py", env={"PYTHONPATH": os.getcwd()})
    exec(TRAINING, {})
    assert json.loads(run.environment["output"].splitlines()[-1]) == pytest.approx(json.loads(capsys.readouterr().out))
    assert dict(zip(run.layers["model"], run.layers["calls"], strict=True)) == {"Net": 25, "Net (inference)": 3}
    trained = run.layers.query("model == 'Net'").set_index(["phase", "layer"])["time_ms"]
    assert trained["backward"].index.tolist() == [f"Net: {name}" for name in ("loss", *reversed(LAYERS))]
    assert trained["backward"].idxmax() == "Net: block.heavy"
    assert trained["optimizer"].sum() > 0


class _Slow(torch.autograd.Function):
    """Its backward takes 5 ms."""

    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: time.sleep(0.005) or gradient)


class Sleepy(torch.nn.Linear):
    def forward(self, x):
        return _Slow.apply(super().forward(x))


def _closure(net, optimizer, x):
    optimizer.step(lambda: net(x).sum().backward())


def _more_calls_than_backward_passes(net, optimizer, x):
    for _ in range(4):
        net(x)
    net(x).sum().backward()
    optimizer.step()


def _a_step_longer_than_the_limit(net, optimizer, x):
    for _ in range(25):
        net(x).sum().backward()
    optimizer.step()


@pytest.mark.parametrize("step", [_closure, _more_calls_than_backward_passes, _a_step_longer_than_the_limit])
def test_a_captured_backward_pass_has_its_own_time_in_any_loop(step, tmp_path):
    net, recorder = Sleepy(2, 2), capture.Recorder(str(tmp_path))
    optimizer = torch.optim.SGD(net.parameters(), 0.0)
    recorder.start()
    try:
        for _ in range(3):
            step(net, optimizer, torch.ones(2))
    finally:
        (model,) = recorder.stop()["models"]
    kernels = {(kernel["name"], kernel["phase"]): kernel for kernel in model["kernels"]}
    assert kernels["Slow", "backward"]["time_ms"] >= 5
    assert kernels["optimizer", "optimizer"]["time_ms"] < kernels["Slow", "backward"]["time_ms"]


def _step(module, tmp_path, **options):
    variant = {**torch_files.save_module(module, tmp_path / "module", False), "label": "m", "seed": 0, **options}
    threads = torch.get_num_threads()
    with torch.enable_grad():
        step = Step(variant, torch.device("cpu"), 1)
        step.run()
    torch.set_num_threads(threads)
    return step


def test_the_profilers_own_results_are_let_go_after_each_lap(tmp_path):
    with sessions(seeded(), tmp_path, shapes=SHAPE) as opened:
        session = opened(like={})
        for _ in range(3):
            calls = len(timing.time_calls(session, 0))
            profile = session._recording and weakref.ref(session._recording._profile)
            session.read_counters(calls)
    assert profile() is None
    assert [kernel["name"] for kernel in session.kernels([2])] == LAYERS


def test_a_sequence_that_comes_first_is_not_taken_for_the_batch(tmp_path):
    assert _step(torch.nn.LSTM(4, 4), tmp_path, shapes=[50, 2, 4], batch=3).feed.shapes == {"input": [50, 3, 4]}
    assert _step(torch.nn.LSTM(4, 4, batch_first=True), tmp_path, shapes=[50, 2, 4]).feed.batch == 50


def test_every_output_trains_and_inputs_and_frozen_layers_stay_as_they_were(tmp_path):
    class Heads(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.norm = (
                torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 4)),
                torch.nn.BatchNorm1d(4).eval(),
            )

        def forward(self, x):
            x /= 255
            return [{"out": self.head(x)}, {"out": self.norm(x)}]

    step = _step(Heads(), tmp_path, shapes=[2, 4], mode="train")
    step.restore()
    assert step.inputs["x"].max() > 0.1
    assert not step.leaves_weights_unused()
    assert (step.model.head.training, step.model.norm.training) == (True, False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_scripted_module_runs(tmp_path):
    assert _step(torch.jit.script(torch.nn.Linear(4, 3)), tmp_path, shapes=[2, 4]).result.shape == (2, 3)
