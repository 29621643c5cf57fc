"""`train`: from a config and a folder to a trained, evaluated model."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from cod_jax import runtime
from cod_jax.config import resolved
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import distributed
from cod_jax.training.calibrating import calibrate
from cod_jax.training.feed import Stream
from cod_jax.training.final_test import final_test
from cod_jax.training.fitting import fit
from cod_jax.training.monitor import Writer, tensorboard_writer
from cod_jax.training.peers import naming_lost_peers
from cod_jax.training.preparation import Preparation, prepare
from cod_jax.training.splits import TrainingData
from cod_jax.training.weights import Start, restored_start
from input_pipeline import tf_data
from input_pipeline.errors import UserError, log
from input_pipeline.paths import writable_path


def train(
    config: ConfigDict,
    workdir: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    stream: Stream = tf_data.stream,
    make_writer: Callable[[Path], Writer] = tensorboard_writer,
) -> dict[str, dict[str, Any]]:
    """Trains, or resumes the run in `workdir`, and returns the scores on each dataset of `data.test`.

    Args:
        overwrite: Whether to start afresh where `workdir` holds a run that this config cannot resume.
        stream: Makes the batches ahead of the loop. `input_pipeline.batches.stream` gives the same without TensorFlow.
        make_writer: From the run's folder, what takes the logged scalars. The default needs TensorFlow.
    """
    run, config = RunFolder(writable_path(workdir, "--workdir")), resolved(config)
    with naming_lost_peers(), contextlib.ExitStack() as stack:
        _prepare_devices(config)
        with distributed.failing_together():
            data = stack.enter_context(TrainingData(config.data.train, config.data.val))
            if distributed.is_primary():
                stack.enter_context(run.locked(overwrite))
            prepared = prepare(config, run, data, overwrite)
        distributed.check_agreement(prepared.shared())
        steps = prepared.plan.steps
        if prepared.is_finished:
            how = ", by stopping early. Raise patience to go on." if steps else "."
            log.info("%s has finished training, at step %d%s", run.path, steps.start, how)
        else:
            start = _begin(prepared, run)
            with (
                contextlib.closing(make_writer(run.path)) as writer,
                contextlib.closing(stream(prepared.feed.train, steps)) as batches,
            ):
                fit(prepared, start, batches, writer, run)
        if config.calibrate and prepared.splits.validated_on:
            calibrate(run, [known.photo for known in prepared.splits.validated_on], config)
        return final_test(run, prepared.test_sets, config, overwrite)


def _begin(prepared: Preparation, run: RunFolder) -> Start:
    """Records the launch in the run folder, and returns the weights that it starts from."""
    learner, steps = prepared.learner, prepared.plan.steps
    with distributed.failing_together():
        start = prepared.new_start or restored_start(run, steps.start)
    with distributed.failing_together():
        if distributed.is_primary():
            prepared.write_record(run, start)
    if not all(distributed.gather(run.record_file.exists())):
        raise UserError(f"Not every process can see {run.path}. Put --workdir on shared storage.")
    with distributed.failing_together():
        prepared.feed.add_features(learner, start.frozen)
    log.info(
        "%s %s on %d images: steps %d to %d, on %d %s device(s), in %s.",
        *("Resuming" if steps.start else "Training", learner.config.model.name, len(prepared.splits.train)),
        *(steps.start + 1, steps.stop, jax.device_count(), jax.default_backend().upper(), learner.dtype),
    )
    return start


def _prepare_devices(config: ConfigDict) -> None:
    distributed.initialize(config.distributed)
    runtime.prepare_process()
    runtime.warn_of_unused_gpu()
    multiple = jax.device_count() * config.accumulate
    if config.batch_size % multiple:
        larger = config.batch_size + -config.batch_size % multiple
        raise UserError(
            f"batch_size={config.batch_size} cannot be split over {jax.device_count()} device(s) and "
            f"accumulate={config.accumulate}. Use a multiple of {multiple}, such as {larger}."
        )
