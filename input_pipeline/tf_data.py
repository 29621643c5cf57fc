"""The tf.data pipeline, which makes batches in parallel and ahead of the training loop."""

import functools
import os
from collections.abc import Generator
from typing import Any

from input_pipeline.batch_type import Batch
from input_pipeline.batches import Batches
from input_pipeline.errors import UserError
from input_pipeline.parallel import worker_count

PREFETCH = 2


@functools.cache
def import_tensorflow() -> Any:
    """TensorFlow, quiet, and with the accelerators left to JAX."""
    # TensorFlow reads these as it loads. Left set, they would hide XLA's errors in JAX and in child processes.
    quiet = {"TF_ENABLE_ONEDNN_OPTS": os.environ.get("TF_ENABLE_ONEDNN_OPTS", "0")}  # Or it speaks at any log level.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":  # Importing JAX sets it to 1.
        quiet["TF_CPP_MIN_LOG_LEVEL"] = "3"
    before = {name: os.environ[name] for name in quiet if name in os.environ}
    os.environ.update(quiet)
    try:
        import tensorflow as tf

        tf.config.set_visible_devices([], "GPU")
    except ImportError as error:
        raise UserError("Training, and reading TFRecord, need TensorFlow: pip install tensorflow-cpu.") from error
    finally:
        for name in quiet:
            del os.environ[name]
        os.environ.update(before)
    return tf


def stream(batches: Batches, steps: range) -> Generator[Batch, None, None]:
    """The batches at these steps, in order, as NumPy arrays.

    OpenCV does the pixel work, as in prediction, so a batch is the same with or without TensorFlow.
    """
    if not steps:
        return
    tf = import_tensorflow()
    first = batches[steps.start]
    arrays = tf.nest.flatten(first)
    errors: dict[int, UserError] = {}

    def make(step: Any) -> Any:
        try:
            return tf.nest.flatten(batches[int(step)])
        except UserError as error:  # TensorFlow would bury it in an error of its own.
            errors[int(step)] = error
            return arrays

    def load(step: Any) -> Any:
        tensors = tf.numpy_function(make, [step], [array.dtype for array in arrays], stateful=False)
        return tf.nest.pack_sequence_as(
            first, [tf.ensure_shape(t, a.shape) for t, a in zip(tensors, arrays, strict=True)]
        )

    quiet_load = tf.autograph.experimental.do_not_convert(load)
    dataset = tf.data.Dataset.range(steps.start, steps.stop).map(quiet_load, worker_count(), deterministic=True)
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread sleeps for up to a minute, and the end of the data waits for it.
    for step, batch in enumerate(dataset.prefetch(PREFETCH).with_options(options).as_numpy_iterator(), steps.start):
        if step in errors:
            raise errors[step]
        yield batch
