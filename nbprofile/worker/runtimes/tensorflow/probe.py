"""Measures what tracing adds to the time of an operation."""

from __future__ import annotations

import statistics
import time

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

from ...session import elapsed_ms
from . import settings, step_stats

_OPERATIONS, _TURNS = 400, 7


def event_cost_ms() -> float:
    """From a chain of operations that have next to no work: their traced times, less the time of a call without."""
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
    added_ms = []
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        plain = session._make_callable_from_options(options)
        options.run_options.trace_level = config_pb2.RunOptions.SOFTWARE_TRACE
        traced = session._make_callable_from_options(options)
        for _ in range(_TURNS):
            trace = config_pb2.RunMetadata()
            traced(values, run_metadata=trace)
            plain(values)
            started = time.perf_counter()
            plain(values)
            plain_ms = elapsed_ms(started)
            added_ms.append(sum(each.compute_ms for each in step_stats.executions(trace.step_stats, "")) - plain_ms)
    return max(0.0, statistics.median(added_ms)) / _OPERATIONS
