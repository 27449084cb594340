"""How much of the latency the layers account for."""

import statistics
import subprocess
import sys

import harness

import nbprofile
from nbprofile.models.sources.network import Network

_SHAPE, _TINY = [128, 512], 300
_SAVED_MODEL = f"""
import sys, tensorflow as tf
module = tf.Module()
module.weight = tf.Variable(tf.random.uniform([512, 512]))
@tf.function(input_signature=[tf.TensorSpec({_SHAPE})])
def call(x):
    small = x[0, :4]
    # TensorFlow would merge a chain of sines and cosines into one kernel.
    for number in range(int(sys.argv[2])):
        small = (tf.nn.softmax, tf.cumsum)[number % 2](small)
    return dict(small=small, y=tf.matmul(x, module.weight, name="big"))
tf.saved_model.save(module, sys.argv[1], call)
"""
_SCRIPT = f"""
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
for _ in range(int(sys.argv[2])):
    session.run(None, dict(small=numpy.ones(4, "f"), x=numpy.ones({_SHAPE}, "f")))
"""


def _report(what, ratios, margin):
    ratio, each = statistics.median(ratios), ", ".join(f"{ratio:.3f}" for ratio in ratios)
    harness.report(what, f"{ratio:.3f} ({each})", f"within {margin:.0%}", abs(ratio - 1) <= margin)


def _sum_over_latency(run):
    return run.summary["layers_ms"] / run.summary["latency_ms"]


def layer_sums():
    for name in ("resnet18", "resnet50", "transformer"):
        ratios = [_sum_over_latency(nbprofile.profile(f"demo:{name}")) for _ in range(3)]
        _report(f"layers_ms over latency_ms, {name}", ratios, 0.1)


def _onnx(tiny):
    from onnx import helper

    net = Network()
    small = net.input("small", [4])
    for number in range(tiny):
        small = net.layer(("Sin", "Cos")[number % 2], f"tiny{number}", small)
    net.layer("MatMul", "big", net.input("x", _SHAPE), net.weight("weight", (512, 512), 0.04))
    model = net.finish("y", _SHAPE)
    model.graph.output.append(helper.make_tensor_value_info(small, 1, [4]))
    return harness.save(model, f"tiny{tiny}.onnx")


def _module(tiny):
    import torch

    class ProductAndTiny(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tiny = torch.nn.Sequential(*((torch.nn.Tanh, torch.nn.Sigmoid)[n % 2]() for n in range(tiny)))
            self.big = torch.nn.Linear(512, 512, bias=False)

        def forward(self, x):
            return self.tiny(x[0, :4]), self.big(x)

    return ProductAndTiny()


def _saved_model(tiny):
    folder = harness.WORK / f"tiny{tiny}"
    subprocess.run([sys.executable, "-c", _SAVED_MODEL, folder, str(tiny)], capture_output=True, check=True)
    return folder


def _product_beside_tiny_layers(runtime, build, **options):
    """A profiler's cost for each of many tiny layers must not count as their time, nor change that of the product."""
    models = [build(_TINY), build(0)]
    pairs = [nbprofile.sweep(models, runtime=runtime, rounds=3, seconds=1.5, **options).runs for _ in range(3)]
    sums = [_sum_over_latency(both) for both, _ in pairs]
    _report(f"layers_ms over latency_ms, a product and {_TINY} tiny layers, {runtime}", sums, 0.15)
    products = [[run.layers.set_index("layer").loc["big", "time_ms"] for run in pair] for pair in pairs]
    _report(f"that product's time over its time alone, {runtime}", [both / alone for both, alone in products], 0.15)


def openvino():
    _product_beside_tiny_layers("openvino", _onnx)


def onnxruntime():
    _product_beside_tiny_layers("onnxruntime", _onnx)


def torch():
    _product_beside_tiny_layers("torch", _module, shapes=_SHAPE)


def tensorflow():
    _product_beside_tiny_layers("tensorflow", _saved_model)


def captured():
    script, model = harness.WORK / "calls.py", _onnx(_TINY)
    script.write_text(_SCRIPT)
    for calls in (10, 200):
        ratios = [
            nbprofile.profile(script, args=[model, calls]).summary["layers_ms"]
            / nbprofile.profile(model, runtime="onnxruntime", threads=1, rounds=1, seconds=0.4).summary["latency_ms"]
            for _ in range(5)
        ]
        _report(f"layers_ms in a script of {calls} calls over the model's latency_ms, onnxruntime", ratios, 0.15)


if __name__ == "__main__":
    harness.main([layer_sums, openvino, onnxruntime, torch, tensorflow, captured])
