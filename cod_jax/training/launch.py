"""`train`: from a config and a folder to a trained, evaluated model."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from cod_jax import runtime, trees
from cod_jax.config import flat_fields, preprocessing_of, resolved, result_fields
from cod_jax.console import track
from cod_jax.storage.checkpoints import Progress, restore_progress
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.sheets import remove_run_sheets
from cod_jax.training import distributed
from cod_jax.training.feed import Feed, Stream
from cod_jax.training.final_test import final_test
from cod_jax.training.fitting import fit
from cod_jax.training.learner import Learner
from cod_jax.training.loop import Plan
from cod_jax.training.monitor import Writer, tensorboard_writer
from cod_jax.training.peers import naming_lost_peers
from cod_jax.training.splits import FORMAT_1, TrainingData
from cod_jax.training.weights import new_start, restored_start
from input_pipeline import tf_data
from input_pipeline.datasets import open_datasets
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
        # Everything is checked before the run folder is changed.
        with distributed.failing_together():
            data = stack.enter_context(TrainingData(config.data.train, config.data.val))
            test_sets = open_datasets(config.data.test, "test")
            tests = {"data.test": data.check_apart(test_sets)}
            if distributed.is_primary():
                stack.enter_context(run.locked(overwrite))
            done = run.resume_step(flat_fields(config), data.fingerprints, overwrite)
            learner = Learner(config)
            start = None if done else new_start(learner)
            split = run.record().get("split", FORMAT_1) if done else None
            splits = data.splits(preprocessing_of(config), config.data.keep_empty, config.data.negatives, track, split)
            repeats = data.check_tests(splits, test_sets, track)
            feed = Feed.of(config, splits)
            plan = _plan(learner, done, feed.train.steps_per_epoch)
            if done:
                run.check_length(plan.steps.stop)
            progress = restore_progress(run, done) if done else Progress()
        found = {"their steps": plan, "the split": splits.split, "the weights": start and start.pretrained}
        distributed.check_agreement(result_fields(flat_fields(config)) | data.fingerprints | tests | found)

        if not plan.steps or (not progress.epoch and plan.is_out_of_patience(progress, done)):
            how = ", by stopping early. Raise patience to go on." if plan.steps else "."
            log.info("%s has finished training, at step %d%s", run.path, done, how)
            return final_test(run, test_sets, config, overwrite)

        with distributed.failing_together():
            start = start or restored_start(run, done)
        with distributed.failing_together():
            if distributed.is_primary():
                remove_run_sheets(run.scores, [dataset.name for dataset in test_sets])
                run.write_record(
                    done,
                    frozen=trees.flatten(start.frozen),
                    photos=start.record_of(splits.training_photos),
                    config=flat_fields(config),
                    total_steps=plan.steps.stop,
                    training_sets=data.names,
                    training_images=splits.photos,
                    validation_images=len(splits.val),
                    split=splits.split,
                    repeated_photos=repeats,
                    fingerprints={**data.fingerprints, "pretrained": start.pretrained},
                )
        if not all(distributed.gather(run.record_file.exists())):
            raise UserError(f"Not every process can see {run.path}. Put --workdir on shared storage.")
        with distributed.failing_together():
            feed.add_features(learner, start.frozen)
        log.info(
            "%s %s on %d images: steps %d to %d, on %d %s device(s), in %s.",
            *("Resuming" if done else "Training", config.model.name, len(splits.train), done + 1, plan.steps.stop),
            *(jax.device_count(), jax.default_backend().upper(), learner.dtype),
        )
        with (
            contextlib.closing(make_writer(run.path)) as writer,
            contextlib.closing(stream(feed.train, plan.steps)) as batches,
        ):
            fit(learner, start, plan, progress, batches, feed.val, writer, run)
        return final_test(run, test_sets, config, overwrite)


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


def _plan(learner: Learner, done: int, steps_per_epoch: int) -> Plan:
    config = learner.config
    return Plan(
        steps=range(done, config.steps or config.epochs * steps_per_epoch),
        steps_per_epoch=steps_per_epoch,
        checkpoint_every=config.checkpoint_every,
        validate_every=config.validate_every,
        best_by=config.best_by,
        patience=config.patience,
        cycle_steps=learner.cycle_steps(),
    )
