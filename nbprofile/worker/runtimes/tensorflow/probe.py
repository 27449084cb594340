"""Measures what tracing adds to the time of an operation."""

from __future__ import annotations

import statistics

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

from . import settings, step_stats

_OPERATIONS, _CALLS = 100, 5


def event_cost_ms() -> float:
    """The traced time of an operation that has next to no work."""
    chain = tf.compat.v1.GraphDef()
    for number in range(_OPERATIONS + 1):
        node = chain.node.add(name=f"n{number}", op="Neg" if number else "Placeholder")
        node.input.extend([f"n{number - 1}"] if number else [])
        node.attr["T" if number else "dtype"].type = tf.float32.as_datatype_enum
    config = settings.configure({}, None, 1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(chain, name="")
    options, values = config_pb2.CallableOptions(feed=["n0:0"], fetch=[f"n{_OPERATIONS}:0"]), np.zeros(4, np.float32)
    options.run_options.trace_level = config_pb2.RunOptions.SOFTWARE_TRACE
    traces = [config_pb2.RunMetadata() for _ in range(_CALLS)]
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        call = session._make_callable_from_options(options)
        for trace in traces:
            call(values, run_metadata=trace)
    return statistics.median(
        each.compute_ms for trace in traces for each in step_stats.executions(trace.step_stats, "")
    )
