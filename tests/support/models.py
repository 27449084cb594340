"""Small models whose layers are known."""

import numpy as np
import onnx

from nbprofile.models.sources.network import Network

HOSTILE_NAMES = [
    "</script><img src=x onerror=alert(1)>",
    "=cmd|' /C calc'!A0",
    'a, "b" 卷积 $x$ %{y}',
    "\x1b[31m[red]x",
]


def save(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def cnn(wide=32, extra=False):
    """`heavy` has nine times the arithmetic of any other layer."""
    net = Network()
    x = net.conv("stem", net.input("x", [1, 3, 32, 32]), (3, 32), 3)
    x = skip = net.layer("Relu", "stem.relu", net.batch_norm("stem.bn", x, 32))
    x = net.layer("Relu", "heavy.relu", net.conv("heavy", x, (32, wide), 3))
    if extra:
        x = net.layer("Relu", "extra.relu", net.conv("extra", x, (wide, wide), 5))
    x = net.layer("Relu", "tail.relu", net.layer("Add", "add", net.conv("tail", x, (wide, 32), 1), skip))
    x = net.layer("Flatten", "flatten", net.layer("GlobalAveragePool", "pool", x))
    net.linear("fc", x, 32, 10)
    return net.finish("y", [1, 10])


def single(op, shape, **attributes):
    net = Network()
    net.layer(op, "only", net.input("x", shape), **attributes)
    return net.finish("y", [f"y{axis}" for axis in range(len(shape))])


def hostile():
    net = Network()
    x = net.input("in put", [1, 8, 16, 16])
    for name in HOSTILE_NAMES:
        x = net.conv(name, x, (8, 8), 3)
    return net.finish("y", [1, 8, 16, 16])


def encoder(rows=50):
    net = Network()
    ids, mask = (net.input(name, ["batch", "sequence"], np.int64) for name in ("input_ids", "attention_mask"))
    x = net.layer("Gather", "embed", net.weight("table", (rows, 32), 1), ids)
    mask = net.layer("Cast", "cast", net.layer("Unsqueeze", "expand", mask, net.constant("axes", [2])), to=1)
    net.layer("Mul", "masked", net.linear("dense", x, 32, 32), mask)
    return net.finish("y", ["batch", "sequence", 32])


def unnamed(model):
    for node in model.graph.node:
        node.name = ""
    return model


def numbered(model):
    """Names as old exporters gave them: by position."""
    renamed = {node.output[0]: str(100 + number) for number, node in enumerate(model.graph.node[:-1])}
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    return model


def with_external_data(model, path):
    onnx.save(model, path, save_as_external_data=True, location="weights.data", size_threshold=1024)
    return path


def digits(folder):
    """A classifier that is trained on scikit-learn's digits, and 597 more of them in a subfolder per class.

    Returns the model's path, the folder, and the pixels and classes in it.
    """
    from PIL import Image
    from sklearn.datasets import load_digits
    from sklearn.linear_model import RidgeClassifier

    data = load_digits()
    pixels, net = (data.images * 255 / 16).round().astype(np.uint8), Network()
    # Random filters, under a trained last layer.
    filters = np.random.default_rng(0).normal(0, 0.5, (16, 1, 3, 3))
    windows = np.lib.stride_tricks.sliding_window_view(pixels / 255, (3, 3), axis=(1, 2))
    features = np.einsum("nhwij,cij->nchw", windows, filters[:, 0]).clip(0).reshape(len(pixels), -1)
    last = RidgeClassifier(alpha=30).fit(features[:1200], data.target[:1200])
    x = net.layer("Conv", "conv", net.input("image", [1, 1, 8, 8]), net.constant("filters", filters, np.float32))
    x = net.layer("Flatten", "flatten", net.layer("Relu", "relu", x))
    weights = net.constant("weight", last.coef_, np.float32), net.constant("bias", last.intercept_, np.float32)
    net.layer("Gemm", "classify", x, *weights, transB=1)
    for number in range(1200, len(pixels)):
        (folder / f"images/{data.target[number]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[number]).save(folder / f"images/{data.target[number]}/{number}.png")
    return (
        save(net.finish("scores", [1, 10]), folder / "digits.onnx"),
        folder / "images",
        pixels[1200:],
        data.target[1200:],
    )
