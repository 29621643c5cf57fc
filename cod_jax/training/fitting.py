"""Puts the weights on the devices, compiles the steps, and runs the loop."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import jax
from jax.sharding import Mesh

from cod_jax.console import progress_bar
from cod_jax.sharding import data_mesh, replicated
from cod_jax.storage.checkpoints import Checkpoints
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training.loop import Loop, validate
from cod_jax.training.monitor import Monitor, Writer
from cod_jax.training.preparation import Preparation
from cod_jax.training.profiling import profiled
from cod_jax.training.state import TrainState
from cod_jax.training.step import make_train_step, make_validation_step
from cod_jax.training.weights import Start
from cod_jax.trees import Tree
from input_pipeline.batch_type import Batch
from input_pipeline.parallel import thread_map


@dataclasses.dataclass(frozen=True)
class Steps:
    """The jitted steps, which take `(state, frozen, batch)`, and the frozen variables, on the mesh."""

    mesh: Mesh
    frozen: Tree
    train: Any
    validation: Any

    @classmethod
    def of(cls, prepared: Preparation, start: Start) -> tuple["Steps", TrainState]:
        """And the state for the first of them."""
        learner, steps = prepared.learner, prepared.plan.steps
        config, mesh = learner.config, data_mesh()
        optimizer = learner.optimizer(steps.stop, start.trained["params"])
        state, frozen = jax.make_array_from_process_local_data(
            replicated(mesh),
            (TrainState.create(start.trained, optimizer, config.seed, steps.start, start.optimizer), start.frozen),
        )
        train = make_train_step(
            learner.objective, optimizer, mesh, config.accumulate, config.batch_norm == "per_device"
        )
        return cls(mesh, frozen, train, make_validation_step(learner.objective, mesh)), state


def fit(prepared: Preparation, start: Start, batches: Iterable[Batch], writer: Writer, run: RunFolder) -> None:
    """Takes the plan's steps on `batches`, which are NumPy arrays from anywhere. It needs no TensorFlow."""
    config, plan, val = prepared.learner.config, prepared.plan, prepared.feed.val
    steps, state = Steps.of(prepared, start)

    def validation(state: TrainState) -> dict[str, float]:
        batches = thread_map(val.__getitem__, range(val.steps_per_epoch))
        step = functools.partial(steps.validation, state, steps.frozen)
        return validate(step, batches, len(val.examples), steps.mesh)

    with (
        contextlib.closing(Checkpoints(run)) as checkpoints,
        progress_bar() as bar,
        profiled(steps.train, config.profile, plan.steps, run.path / "tensorboard") as train_step,
    ):
        Loop(
            plan=plan,
            mesh=steps.mesh,
            train_step=lambda state, batch: train_step(state, steps.frozen, batch),
            validation=validation if val.examples else None,
            checkpoints=checkpoints,
            monitor=Monitor(run, writer, bar, plan.steps, config.batch_size, config.log_every),
            progress=prepared.progress,
        ).run(state, batches)
