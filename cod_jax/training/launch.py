"""`train`: from a config and a folder to a trained, evaluated model."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from cod_jax import runtime, trees
from cod_jax.config import flat_fields, from_saved, preprocessing_of, resolved
from cod_jax.console import progress_bar, track
from cod_jax.optim.optimizer import OptimizerSettings, make_optimizer
from cod_jax.sharding import data_mesh, replicated
from cod_jax.spec import find_spec, from_fields
from cod_jax.storage import checkpoints
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import distributed
from cod_jax.training.features import cache_features
from cod_jax.training.final_test import check_readable, final_test
from cod_jax.training.initialization import describe
from cod_jax.training.loop import Loop, Plan, validate
from cod_jax.training.monitor import Monitor, tensorboard_writer
from cod_jax.training.objective import Objective
from cod_jax.training.state import TrainState
from cod_jax.training.step import make_train_step, make_validation_step
from cod_jax.training.weights import split_frozen, starting_variables
from cod_jax.weight_files import read_weights, write_weights
from input_pipeline import tf_data
from input_pipeline.augmentation import Augmentation
from input_pipeline.batches import Batches
from input_pipeline.datasets import open_datasets
from input_pipeline.errors import UserError, log
from input_pipeline.parallel import thread_map
from input_pipeline.splits import TrainingData


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    """Trains, or resumes the run in `workdir`, and returns the scores on each dataset of `data.test`."""
    config = resolved(config)
    distributed.initialize(config.distributed)
    runtime.prepare_process()
    _check_batch_size(config)
    run = RunFolder(Path(workdir))
    with contextlib.ExitStack() as stack:
        with distributed.failing_together():
            data = TrainingData(config.data.train, config.data.val)
            test_sets = open_datasets(config.data.test, "test")
            data.check_apart(test_sets)
            if distributed.is_primary():
                stack.enter_context(run.locked())
            trainer = Trainer(config, run, data)
        distributed.check_agreement(trainer.identity())
        if reason := trainer.why_finished():
            log.info("%s has finished training, at step %d%s", run.path, trainer.start, reason)
        else:
            with distributed.failing_together():
                check_readable(test_sets)
                if distributed.is_primary():
                    trainer.write_record()
            if not all(distributed.gather(run.record_file.exists())):
                raise UserError(f"Not every process can see {run.path}. Put --workdir on shared storage.")
            trainer.fit()
        return final_test(run, test_sets, config)


def _check_batch_size(config: ConfigDict) -> None:
    multiple = jax.device_count() * config.accumulate
    if config.batch_size % multiple:
        larger = config.batch_size + -config.batch_size % multiple
        raise UserError(
            f"batch_size={config.batch_size} cannot be split over {jax.device_count()} device(s) and "
            f"accumulate={config.accumulate}. Use a multiple of {multiple}, such as {larger}."
        )


class Trainer:
    """Everything that a run needs, checked and loaded before the run folder is changed."""

    def __init__(self, config: ConfigDict, run: RunFolder, data: TrainingData) -> None:
        self.config, self.run, self.data = config, run, data
        self.spec = find_spec(config.model.name)
        self.dtype = runtime.compute_dtype(config.dtype)
        self.network = self.spec.network(config, self.dtype)
        self.settings = from_fields(OptimizerSettings, config.optimizer)
        preprocessing = preprocessing_of(config)
        shapes, self.attention_blocks = describe(self.network, preprocessing.shape)

        self.start = max(run.steps(), default=0)
        if self.start:
            record = run.record()
            run.check_resumable(flat_fields(config), flat_fields(from_saved(record["config"])), data.fingerprints)
            self.pretrained_fingerprint = record["fingerprints"]["pretrained"]
            self.variables = checkpoints.restore_variables(run, self.start)
            self.frozen = trees.unflatten(read_weights(run.frozen_file)) if record["has_frozen_weights"] else {}
        else:
            variables, self.pretrained_fingerprint = starting_variables(self.spec, config, self.network, shapes)
            self.variables, self.frozen = split_frozen(self.spec, config, variables)

        splits = data.splits(preprocessing, config.data.keep_empty, config.data.negatives, track)
        self.photos = splits.photos
        self.augmentation = from_fields(Augmentation, config.augment)
        share = (jax.process_index(), jax.process_count())
        self.batches = Batches(
            splits.train, config.batch_size, config.data.edge_width, self.augmentation, config.seed, share
        )
        self.val_batches = Batches(
            splits.val, config.batch_size // config.accumulate, config.data.edge_width, share=share
        )
        self.total_steps = config.steps or config.epochs * self.batches.steps_per_epoch
        if self.start:
            run.check_length(self.total_steps)
        self.progress = checkpoints.restore_progress(run, self.start) if self.start else checkpoints.Progress()

    def identity(self) -> dict[str, Any]:
        """What all the processes of a run must have in common."""
        fields = {
            name: value
            for name, value in flat_fields(self.config).items()
            if not name.startswith(("distributed.", "data.train", "data.val"))
        }
        return (
            fields
            | self.data.fingerprints
            | {"the last checkpoint": self.start, "the weights": self.pretrained_fingerprint}
        )

    def why_finished(self) -> str:
        """The end of a sentence, or nothing if there are steps to take."""
        if self.start == self.total_steps:
            return "."
        gave_up = not self.progress.epoch and self._plan().is_out_of_patience(self.progress, self.start)
        return ", by stopping early. Raise patience to go on." if gave_up else ""

    def write_record(self) -> None:
        for stale in self.run.scores.glob("*.json"):  # They are those of a checkpoint that is about to be replaced.
            stale.unlink()
        self.run.write_record(
            self.start,
            config=flat_fields(self.config),
            total_steps=self.total_steps,
            training_sets=self.data.names,
            training_images=self.photos,
            validation_images=len(self.val_batches.examples),
            has_frozen_weights=bool(self.frozen),
            fingerprints={**self.data.fingerprints, "pretrained": self.pretrained_fingerprint},
        )
        if self.frozen and not self.start:
            write_weights(self.run.frozen_file, trees.flatten(self.frozen))

    def _plan(self) -> Plan:
        config = self.config
        deepest = max(self.spec.depth(tuple(name.split("/"))) for name in trees.flatten(self.variables["params"]))
        return Plan(
            steps=range(self.start, self.total_steps),
            steps_per_epoch=self.batches.steps_per_epoch,
            checkpoint_every=config.checkpoint_every,
            validate_every=config.validate_every,
            best_by=config.best_by,
            patience=config.patience,
            cycle_steps=self.settings.cycle_length(deepest),
        )

    def cache_features(self) -> None:
        if not (self.config.cache_features and self.spec.has_frozen_encoder(self.config)):
            return
        if not self.augmentation.only_flips:
            log.info("Augmentations other than flips change the frozen features, so they are not cached.")
            return
        identity = [trees.fingerprint(trees.flatten(self.frozen)), str(self.dtype)]
        wanted = [(self.batches.examples, self.augmentation.views), (self.val_batches.examples, [0])]
        cache_features(self.network, self.frozen, identity, wanted)

    def optimizer(self) -> Any:
        params = self.variables["params"]
        return make_optimizer(self.settings, self.total_steps, params, self.spec.depth, self.attention_blocks)

    def host_state(self, optimizer: Any) -> TrainState:
        state = TrainState.create(self.variables, optimizer, self.config.seed, self.start)
        if self.start:
            state = state.replace(opt_state=checkpoints.restore_optimizer(self.run, self.start, state.opt_state))
        return state

    def fit(self) -> None:
        config, plan, mesh = self.config, self._plan(), data_mesh()
        with distributed.failing_together():
            self.cache_features()
        log.info(
            "%s %s on %d images: steps %d to %d, on %d %s device(s), in %s.",
            *("Resuming" if self.start else "Training", config.model.name, len(self.batches.examples)),
            *(self.start + 1, self.total_steps, mesh.size, jax.default_backend().upper(), self.dtype),
        )
        objective = Objective(
            self.network, lambda p, targets: self.spec.loss(p, targets, config), self.spec.depth, self.dtype
        )
        optimizer = self.optimizer()
        state, frozen = jax.make_array_from_process_local_data(
            replicated(mesh), (self.host_state(optimizer), self.frozen)
        )
        train_step = make_train_step(objective, optimizer, mesh, config.accumulate)
        validation_step = make_validation_step(objective, mesh)

        def validation(state: TrainState) -> dict[str, float]:
            batches = thread_map(self.val_batches.__getitem__, range(self.val_batches.steps_per_epoch))
            return validate(
                functools.partial(validation_step, state, frozen), batches, len(self.val_batches.examples), mesh
            )

        with (
            contextlib.closing(tensorboard_writer(self.run)) as writer,
            contextlib.closing(checkpoints.Checkpoints(self.run)) as saver,
            contextlib.closing(tf_data.stream(self.batches, plan.steps)) as stream,
            progress_bar() as bar,
        ):
            Loop(
                plan=plan,
                mesh=mesh,
                train_step=lambda state, batch: train_step(state, frozen, batch),
                validation=validation if self.val_batches.examples else None,
                checkpoints=saver,
                monitor=Monitor(self.run, writer, bar, plan.steps, config.batch_size, config.log_every),
                progress=self.progress,
            ).run(state, stream)
