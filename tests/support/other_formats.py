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
    {"tensorflow": tensorflow, "paddle": paddle}[sys.argv[1]](Path(sys.argv[2]))
