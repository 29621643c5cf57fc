"""Puts the weights on the devices, compiles the steps, and runs the loop."""

import contextlib
import functools
from collections.abc import Iterable

import jax

from cod_jax.console import progress_bar
from cod_jax.sharding import data_mesh, replicated
from cod_jax.storage.checkpoints import Checkpoints
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training.loop import Loop, validate
from cod_jax.training.monitor import Monitor, Writer
from cod_jax.training.preparation import Preparation
from cod_jax.training.state import TrainState
from cod_jax.training.step import make_train_step, make_validation_step
from cod_jax.training.weights import Start
from input_pipeline.batch_type import Batch
from input_pipeline.parallel import thread_map


def fit(prepared: Preparation, start: Start, batches: Iterable[Batch], writer: Writer, run: RunFolder) -> None:
    """Takes the plan's steps on `batches`, which are NumPy arrays from anywhere. It needs no TensorFlow."""
    learner, plan, val = prepared.learner, prepared.plan, prepared.feed.val
    config, mesh = learner.config, data_mesh()
    optimizer = learner.optimizer(plan.steps.stop, start.trained["params"])
    state, frozen = jax.make_array_from_process_local_data(
        replicated(mesh),
        (TrainState.create(start.trained, optimizer, config.seed, plan.steps.start, start.optimizer), start.frozen),
    )
    train_step = make_train_step(
        learner.objective, optimizer, mesh, config.accumulate, config.batch_norm == "per_device"
    )
    validation_step = make_validation_step(learner.objective, mesh)

    def validation(state: TrainState) -> dict[str, float]:
        batches = thread_map(val.__getitem__, range(val.steps_per_epoch))
        return validate(functools.partial(validation_step, state, frozen), batches, len(val.examples), mesh)

    with contextlib.closing(Checkpoints(run)) as checkpoints, progress_bar() as bar:
        Loop(
            plan=plan,
            mesh=mesh,
            train_step=lambda state, batch: train_step(state, frozen, batch),
            validation=validation if val.examples else None,
            checkpoints=checkpoints,
            monitor=Monitor(run, writer, bar, plan.steps, config.batch_size, config.log_every),
            progress=prepared.progress,
        ).run(state, batches)
