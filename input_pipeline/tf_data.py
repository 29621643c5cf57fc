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
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":  # Importing JAX sets it to 1.
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Otherwise it announces itself, past any log level.
    try:
        import tensorflow as tf
    except ImportError as error:
        raise UserError("Training needs TensorFlow for its input pipeline: pip install tensorflow-cpu.") from error
    tf.config.set_visible_devices([], "GPU")
    return tf


def make_dataset(batches: Batches, steps: range) -> Any:
    """A `tf.data.Dataset` of the batches at these steps, in order.

    OpenCV does the pixel work, as in prediction, so a batch is the same with or without TensorFlow.
    """
    tf = import_tensorflow()
    first = batches[steps.start]
    arrays = tf.nest.flatten(first)

    def load(step: Any) -> Any:
        tensors = tf.numpy_function(
            lambda step: tf.nest.flatten(batches[int(step)]), [step], [array.dtype for array in arrays], stateful=False
        )
        return tf.nest.pack_sequence_as(
            first, [tf.ensure_shape(t, a.shape) for t, a in zip(tensors, arrays, strict=True)]
        )

    quiet_load = tf.autograph.experimental.do_not_convert(load)
    dataset = tf.data.Dataset.range(steps.start, steps.stop).map(quiet_load, worker_count(), deterministic=True)
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread sleeps for up to a minute, and the end of the data waits for it.
    return dataset.prefetch(PREFETCH).with_options(options)


def stream(batches: Batches, steps: range) -> Generator[Batch, None, None]:
    """The batches at these steps, as NumPy arrays."""
    if steps:
        yield from make_dataset(batches, steps).as_numpy_iterator()
