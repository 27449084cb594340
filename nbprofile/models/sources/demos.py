"""The demo models. They are built here, so they need no download; their weights are not trained."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .network import Network

# Part of the cached files' names: raise it when a demo changes.
REVISION = 1
# ONNX's number for float32.
_FLOAT = 1


def _classify(net: Network, x: str, channels: int) -> Network:
    x = net.layer("Flatten", "flatten", net.layer("GlobalAveragePool", "avgpool", x))
    weight, bias = net.weight("fc.weight", (1000, channels), channels**-0.5), net.weight("fc.bias", [1000], 0.05)
    net.layer("Gemm", "fc", x, weight, bias, transB=1)
    return net.end("logits", [1, 1000])


def _residual_block(net: Network, name: str, x: str, reads: int, convs: list[tuple[int, int, int]]) -> str:
    """`convs` holds the channels, size and stride of each convolution."""
    y, channels = x, reads
    for number, (writes, size, stride) in enumerate(convs, 1):
        y = net.conv(f"{name}.conv{number}", y, (channels, writes), size, stride)
        y, channels = net.batch_norm(f"{name}.bn{number}", y, writes), writes
        if number < len(convs):
            y = net.layer("Relu", f"{name}.relu{number}", y)
    if channels != reads:
        x = net.conv(f"{name}.downsample.0", x, (reads, channels), 1, max(stride for _, _, stride in convs))
        x = net.batch_norm(f"{name}.downsample.1", x, channels)
    return net.layer("Relu", f"{name}.relu", net.layer("Add", f"{name}.add", y, x))


def _resnet(depths: tuple[int, ...], bottleneck: bool, side: int = 224) -> Network:
    net = Network()
    x = net.conv("conv1", net.input("input", [1, 3, side, side]), (3, 64), 7, 2)
    x = net.layer("Relu", "relu", net.batch_norm("bn1", x, 64))
    x = net.layer("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                convs = [(width, 3, stride), (width, 3, 1)]
            x, channels = _residual_block(net, f"layer{stage + 1}.{block}", x, channels, convs), convs[-1][0]
    return _classify(net, x, channels)


def _mobilenet() -> Network:
    """MobileNet V2 at width 1.0."""
    net = Network()
    limits = net.constant("zero", 0, np.float32), net.constant("six", 6, np.float32)

    def unit(name: str, x: str, channels: tuple[int, int], size: int, stride: int = 1, groups: int = 1) -> str:
        x = net.batch_norm(f"{name}.bn", net.conv(f"{name}.conv", x, channels, size, stride, groups), channels[1])
        return x if name.endswith("project") else net.layer("Clip", f"{name}.relu6", x, *limits)

    x, reads = unit("stem", net.input("input", [1, 3, 224, 224]), (3, 32), 3, 2), 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for stage, (writes, depth, stride) in enumerate(stages):
        for block in range(depth):
            name, wide = f"stage{stage + 1}.{block}", reads * 6 if stage else reads
            y = unit(f"{name}.expand", x, (reads, wide), 1) if stage else x
            y = unit(f"{name}.depthwise", y, (wide, wide), 3, 1 if block else stride, wide)
            y = unit(f"{name}.project", y, (wide, writes), 1)
            x, reads = net.layer("Add", f"{name}.add", x, y) if block else y, writes
    return _classify(net, unit("head", x, (reads, 1280), 1), 1280)


def _attention(net: Network, name: str, x: str, mask: str, width: int, heads: int) -> str:
    def split(part: str, order: list[int]) -> str:
        y = net.reshape(f"{name}.{part}.split", net.linear(f"{name}.{part}", x, width, width), [0, 0, heads, -1])
        return net.layer("Transpose", f"{name}.{part}.heads", y, perm=order)

    scores = net.layer("MatMul", f"{name}.scores", split("query", [0, 2, 1, 3]), split("key", [0, 2, 3, 1]))
    scale = net.constant(f"{name}.factor", (width // heads) ** -0.5, np.float32)
    scores = net.layer("Add", f"{name}.mask", net.layer("Mul", f"{name}.scale", scores, scale), mask)
    weights = net.layer("Softmax", f"{name}.softmax", scores, axis=-1)
    y = net.layer("MatMul", f"{name}.context", weights, split("value", [0, 2, 1, 3]))
    y = net.reshape(f"{name}.merge", net.layer("Transpose", f"{name}.tokens", y, perm=[0, 2, 1, 3]), [0, 0, -1])
    return net.linear(f"{name}.output", y, width, width)


def _transformer(depth: int = 4, width: int = 256, heads: int = 4) -> Network:
    """An encoder of BERT's form, with a dynamic batch and sequence."""
    net = Network()
    ids, mask = (net.input(name, ["batch", "sequence"], np.int64) for name in ("input_ids", "attention_mask"))
    one, half = net.constant("one", 1, np.float32), net.constant("half", 0.5, np.float32)
    root_two = net.constant("root_two", 2**0.5, np.float32)

    length = net.layer("Shape", "embeddings.length", ids, start=1)
    table = net.weight("embeddings.positions.weight", (512, width), 1)
    positions = net.layer("Slice", "embeddings.positions", table, net.constant("start", [0]), length)
    x = net.layer("Gather", "embeddings.tokens", net.weight("embeddings.tokens.weight", (8000, width), 1), ids)
    x = net.layer_norm("embeddings.norm", net.layer("Add", "embeddings.add", x, positions), width)

    mask = net.layer("Unsqueeze", "mask.expand", mask, net.constant("mask.axes", [1, 2]))
    mask = net.layer("Sub", "mask.invert", one, net.layer("Cast", "mask.cast", mask, to=_FLOAT))
    mask = net.layer("Mul", "mask.scale", mask, net.constant("mask.penalty", -10000, np.float32))

    for name in (f"encoder.{index}" for index in range(depth)):
        y = _attention(net, f"{name}.attention", x, mask, width, heads)
        x = net.layer_norm(f"{name}.norm1", net.layer("Add", f"{name}.add1", y, x), width)
        y = net.linear(f"{name}.linear1", x, width, 4 * width)
        gate = net.layer("Erf", f"{name}.gelu.erf", net.layer("Div", f"{name}.gelu.div", y, root_two))
        y = net.layer("Mul", f"{name}.gelu.gate", y, net.layer("Add", f"{name}.gelu.add", gate, one))
        y = net.linear(f"{name}.linear2", net.layer("Mul", f"{name}.gelu", y, half), 4 * width, width)
        x = net.layer_norm(f"{name}.norm2", net.layer("Add", f"{name}.add2", y, x), width)
    return net.end("last_hidden_state", ["batch", "sequence", width])


def _lstm(depth: int = 2, width: int = 512, steps: int = 32) -> Network:
    net = Network()
    x = net.layer("Transpose", "steps", net.input("input", ["batch", steps, width]), perm=[1, 0, 2])
    for name in (f"lstm{number}" for number in range(depth)):
        weights = [
            net.weight(f"{name}.{part}.weight", (1, 4 * width, width), width**-0.5) for part in ("input", "state")
        ]
        x = net.reshape(f"{name}.merge", net.layer("LSTM", name, x, *weights, hidden_size=width), [steps, -1, width])
    return net.end("states", [steps, "batch", width])


def _detector(classes: int = 4, cells: int = 8, kept: int = 20) -> Network:
    """A tiny SSD. DetectionOutput is one of OpenVINO's own operations, which other runtimes lack."""
    net = Network()
    x = net.input("image", [1, 3, 4 * cells, 4 * cells])
    for number, channels in enumerate([(3, 8), (8, 16)], 1):
        x = net.layer("Relu", f"relu{number}", net.conv(f"conv{number}", x, channels, 3, 2))

    def head(name: str, values: int) -> str:
        y = net.layer("Transpose", f"{name}.transpose", net.conv(name, x, (16, values), 3), perm=[0, 2, 3, 1])
        return net.reshape(f"{name}.reshape", y, [0, -1, values])

    boxes = net.layer("Flatten", "boxes.flatten", head("boxes", 4))
    scores = net.layer("Sigmoid", "scores.sigmoid", head("scores", classes))
    centres = (np.indices((cells, cells)).reshape(2, -1).T + 0.5) / cells
    corners = np.hstack([centres - 0.15, centres + 0.15]).ravel()
    priors = net.constant("priors", [[corners, np.tile([0.1, 0.1, 0.2, 0.2], cells * cells)]], np.float32)
    net.layer(
        "DetectionOutput",
        "detection_output",
        boxes,
        net.layer("Flatten", "scores.flatten", scores),
        priors,
        domain="org.openvinotoolkit",
        num_classes=classes,
        background_label_id=0,
        code_type="CENTER_SIZE",
        confidence_threshold=0.01,
        nms_threshold=0.45,
        top_k=100,
        keep_top_k=kept,
        share_location=1,
        normalized=1,
    )
    return net.end("detections", [1, 1, kept, 7])


DEMOS: dict[str, Callable[[], Network]] = {
    "resnet18": partial(_resnet, (2, 2, 2, 2), bottleneck=False),
    "resnet50": partial(_resnet, (3, 4, 6, 3), bottleneck=True),
    "mobilenet": _mobilenet,
    "transformer": _transformer,
    "detector": _detector,
}
# The networks that machines are rated by. Changing one makes a new version of the suite.
RATED: dict[str, Callable[[], Network]] = {
    "rated-cnn": partial(_resnet, (2, 2, 2, 2), bottleneck=False, side=96),
    "rated-lstm": _lstm,
    "rated-transformer": _transformer,
}
