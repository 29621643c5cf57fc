"""`train`: from a config and a folder to a trained, evaluated model."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from cod_jax.config import resolved
from cod_jax.console import phase
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import distributed
from cod_jax.training.calibrating import calibrate
from cod_jax.training.feed import Stream
from cod_jax.training.final_test import final_test
from cod_jax.training.fitting import fit
from cod_jax.training.monitor import Writer, tensorboard_writer
from cod_jax.training.peers import naming_lost_peers
from cod_jax.training.preparation import Preparation, preparing
from cod_jax.training.weights import Start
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
        make_writer: From the run's folder, what takes the logged scalars and the test scores.
            The default needs TensorFlow.
    """
    run, config = RunFolder(writable_path(workdir, "--workdir")), resolved(config)
    with (
        phase("Training"),
        _showing_notes(),
        naming_lost_peers(),
        preparing(config, run, overwrite, run.locked(overwrite)) as prepared,
        contextlib.ExitStack() as stack,
    ):
        steps, writer = prepared.plan.steps, None
        if prepared.is_finished:
            how = ", by stopping early. Raise patience to go on." if steps else "."
            log.info("%s has finished training, at step %d%s", run.path, steps.start, how)
        else:
            start = _begin(prepared, run)
            writer = stack.enter_context(contextlib.closing(make_writer(run.path)))
            with contextlib.closing(stream(prepared.feed.train, steps)) as batches:
                fit(prepared, start, batches, writer, run)
        if config.calibrate and prepared.splits.validated_on:
            calibrate(run, [known.photo for known in prepared.splits.validated_on], config)
        scores = final_test(run, prepared.test_sets, config, overwrite)
        if scores and distributed.is_primary():
            if writer is None:
                writer = stack.enter_context(contextlib.closing(make_writer(run.path)))
            writer.write_scalars(run.steps()[-1], _test_scalars(scores))
            writer.flush()
        return scores


def _test_scalars(scores: dict[str, dict[str, Any]]) -> dict[str, float]:
    return {
        f"test/{dataset}/{key}": float(value)
        for dataset, summary in scores.items()
        for key, value in summary.items()
        if value is not None
    }


@contextlib.contextmanager
def _showing_notes() -> Iterator[None]:
    """Prints the command's lines of progress, unless the program has set the logger's level or shows them itself.

    A filter does it, since a handler's lines would be repeated by any handler that a library has put on the root.
    """
    if log.level or log.isEnabledFor(logging.INFO):
        yield
        return

    def show(record: logging.LogRecord) -> bool:
        if record.levelno == logging.INFO:
            print(record.getMessage(), file=sys.stderr, flush=True)
        return record.levelno > logging.INFO

    log.addFilter(show)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(logging.NOTSET)
        log.removeFilter(show)


def _begin(prepared: Preparation, run: RunFolder) -> Start:
    """Records the launch in the run folder, and returns the weights that it starts from."""
    learner, steps, start = prepared.learner, prepared.plan.steps, prepared.start(run)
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
