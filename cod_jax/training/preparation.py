"""All that a launch finds out and checks before it changes the run folder."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

from cod_jax import trees
from cod_jax.config import flat_fields, preprocessing_of, result_fields
from cod_jax.console import phase, track
from cod_jax.optim.optimizer import kept_schedule
from cod_jax.storage.checkpoints import Progress, restore_progress
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.sheets import remove_run_sheets
from cod_jax.training import distributed
from cod_jax.training.devices import prepare_devices
from cod_jax.training.feed import Feed
from cod_jax.training.learner import Learner
from cod_jax.training.loop import Plan
from cod_jax.training.splits import FORMAT_1, Splits, TrainingData
from cod_jax.training.teaching import check_teacher
from cod_jax.training.weights import Start, new_start, restored_start
from input_pipeline.datasets import Dataset, open_datasets


@dataclasses.dataclass(frozen=True)
class Preparation:
    """What a launch is going to do.

    Attributes:
        new_start: A new run's weights. A run that resumes restores its own later, and only if it has steps to take.
        repeats: The test and validation photos that repeat training photos.
    """

    learner: Learner
    new_start: Start | None
    data: TrainingData
    splits: Splits
    test_sets: list[Dataset]
    test_fingerprints: list[str]
    repeats: list[dict[str, str]]
    feed: Feed
    plan: Plan
    progress: Progress

    @property
    def is_finished(self) -> bool:
        """Whether the run has taken all its steps, or has stopped early."""
        plan, progress = self.plan, self.progress
        return not plan.steps or (not progress.epoch and plan.is_out_of_patience(progress, plan.steps.start))

    def shared(self) -> dict[str, Any]:
        """What all the processes must have in common: all that decides the result, or their collective operations."""
        config = self.learner.config
        return {
            **result_fields(flat_fields(config)),
            **self.data.fingerprints,
            "data.test": self.test_fingerprints,
            "remat": config.remat,
            "checkpoint_every": config.checkpoint_every,
            "the last checkpoint": self.plan.steps.start,
            "the validation split": self.splits.split,
            "the weights": self.new_start and self.new_start.pretrained,
        }

    def start(self, run: RunFolder) -> Start:
        with distributed.failing_together():
            return self.new_start or restored_start(run, self.plan.steps.start)

    def write_record(self, run: RunFolder, start: Start) -> None:
        remove_run_sheets(run.scores, [dataset.name for dataset in self.test_sets])
        run.write_record(
            self.plan.steps.start,
            frozen=trees.flatten(start.frozen),
            photos=start.record_of(self.splits.training_photos),
            config=flat_fields(self.learner.config),
            total_steps=self.plan.steps.stop,
            training_sets=self.data.names,
            training_images=self.splits.photos,
            validation_images=len(self.splits.val),
            split=self.splits.split,
            repeated_photos=self.repeats,
            fingerprints={**self.data.fingerprints, "pretrained": start.pretrained},
        )


@contextlib.contextmanager
def preparing(
    config: ConfigDict, run: RunFolder, overwrite: bool, claim: contextlib.AbstractContextManager[None]
) -> Iterator[Preparation]:
    """One that all the processes agree on. The primary one holds `claim` on the folder, and all hold their data."""
    prepare_devices(config)
    with contextlib.ExitStack() as stack:
        with phase("Preparing the run"), distributed.failing_together():
            data = stack.enter_context(TrainingData(config.data.train, config.data.val))
            if distributed.is_primary():
                stack.enter_context(claim)
            prepared = prepare(config, run, data, overwrite)
        distributed.check_agreement(prepared.shared())
        yield prepared


def prepare(config: ConfigDict, run: RunFolder, data: TrainingData, overwrite: bool) -> Preparation:
    """The quick checks come first, and decoding the photos last."""
    test_sets = open_datasets(config.data.test, "test")
    test_fingerprints = data.check_apart(test_sets)
    done = run.resume_step(flat_fields(config), data.fingerprints_for(run), overwrite)
    if config.teacher:
        check_teacher(config)
    if done:
        config.update_from_flattened_dict(kept_schedule(flat_fields(config), run.record()["config"]))
    learner = Learner(config)
    start = None if done else new_start(learner)
    split = run.record().get("split", FORMAT_1) if done else None
    splits = data.splits(
        preprocessing_of(config), config.data.keep_empty, config.data.negatives, track, split, config.data.views
    )
    repeats = data.check_tests(splits, test_sets, track)
    feed = Feed.of(config, splits)
    total_steps = config.steps or config.epochs * feed.train.steps_per_epoch
    plan = Plan(
        steps=range(done, total_steps),
        steps_per_epoch=feed.train.steps_per_epoch,
        checkpoint_every=config.checkpoint_every,
        validate_every=config.validate_every,
        best_by=config.best_by,
        patience=config.patience,
        cycle_steps=learner.cycle_steps(total_steps),
        judges_start=bool(config.init_from),
    )
    if done:
        run.check_length(plan.steps.stop)
    progress = restore_progress(run, done) if done else Progress()
    return Preparation(learner, start, data, splits, test_sets, test_fingerprints, repeats, feed, plan, progress)
