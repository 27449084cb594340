"""Saves one small network with the real TensorFlow and Paddle: `python other_formats.py FRAMEWORK FOLDER`."""

import os
import sys
from pathlib import Path

import numpy as np


def tensorflow(folder):
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    module = tf.Module()
    module.weights = tf.Variable(np.random.default_rng(0).random((3, 3, 3, 16), np.float32))

    @tf.function(input_signature=[tf.TensorSpec([None, 32, 32, 3], name="image")])
    def network(image):
        x = tf.nn.relu(tf.nn.conv2d(image, module.weights, 1, "SAME", name="first_conv"), name="first_relu")
        return tf.nn.max_pool2d(x, 2, 2, "VALID", name="pool")

    module.network = network
    tf.saved_model.save(module, str(folder / "saved"))
    frozen = convert_variables_to_constants_v2(network.get_concrete_function())
    (folder / "frozen.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    (folder / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved")).convert())


def keras_models(folder):
    """A Keras network as a SavedModel and frozen, and a graph in the style of TensorFlow 1."""
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    layers = keras.layers
    keras.utils.set_random_seed(0)
    image = keras.Input((48, 48, 3), name="image")
    x = layers.Conv2D(16, 3, padding="same", activation="relu", bias_initializer="normal", name="stem")(image)
    x = layers.MaxPool2D(name="pool")(x)
    branch = layers.Conv2D(64, 5, padding="same", name="heavy")(x)
    branch = layers.ReLU(name="act")(layers.BatchNormalization(beta_initializer="normal", name="norm")(branch))
    branch = layers.DepthwiseConv2D(3, padding="same", name="depthwise")(branch)
    x = layers.Add(name="join")([branch, layers.Conv2D(64, 1, name="shortcut")(x)])
    model = keras.Model(image, layers.Dense(10, name="head")(layers.GlobalAvgPool2D(name="mean")(x)), name="net")
    model.export(str(folder / "exported"), verbose=False)
    function = tf.function(lambda image: model(image)).get_concrete_function(tf.TensorSpec((None, 48, 48, 3)))
    frozen = convert_variables_to_constants_v2(function)
    (folder / "net.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())

    tf.compat.v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        rows = tf.gather(tf.ones((7, 16)), tf.compat.v1.placeholder(tf.int32, None, "ids"), name="lookup")
        weights = tf.constant(np.eye(16, dtype=np.float32))
        _, x = tf.while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, tf.matmul(x, weights)), (0, rows), name="loop")
        tf.matmul(x, weights, name="last")
    (folder / "loop.pbtxt").write_text(str(graph.as_graph_def()))


def paddle(folder):
    # OpenVINO reads the .pdmodel format, which is no longer Paddle's default.
    os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112
    import paddle

    paddle.enable_static()
    image = paddle.static.data("image", [-1, 3, 32, 32])
    x = paddle.nn.functional.max_pool2d(paddle.static.nn.conv2d(image, 16, 3, padding=1, act="relu"), 2)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    paddle.static.save_inference_model(str(folder / "model"), [image], [x], executor)


if __name__ == "__main__":
    {"tensorflow": tensorflow, "keras": keras_models, "paddle": paddle}[sys.argv[1]](Path(sys.argv[2]))
