"""The training loop. It takes NumPy batches, and on an accelerator never waits for the step just launched."""

import collections
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from cod_jax.sharding import batch_sharding
from cod_jax.storage.checkpoints import Checkpoints, Progress
from cod_jax.training.monitor import Monitor, scores_of
from cod_jax.training.state import NO_BAD_STEP, TrainState
from cod_jax.training.stopping import Interrupted, stop_requests
from input_pipeline.batch_type import Batch
from input_pipeline.errors import UserError, log

Validation = Callable[[TrainState], dict[str, float]]


def steps_ahead() -> int:
    """How far the host runs ahead of the device. A CPU gains nothing by it, and holds every queued step's buffers."""
    return 0 if jax.default_backend() == "cpu" else 3


@dataclasses.dataclass(frozen=True)
class Plan:
    """When the loop does what.

    Attributes:
        validate_every: In epochs.
        patience: Validations, and cycles of `cycle_steps`, with no new best before stopping. 0 never stops.
        judges_start: Whether the starting weights, as step 0, may be the best checkpoint.
    """

    steps: range
    steps_per_epoch: int
    checkpoint_every: int
    validate_every: int
    best_by: str
    patience: int
    cycle_steps: int
    judges_start: bool = False

    def is_out_of_patience(self, progress: Progress, step: int) -> bool:
        if not self.patience or progress.best_step is None or progress.stale < self.patience:
            return False
        # Under a cyclic rate the loss rises with the rate, so only whole cycles say anything.
        return step - progress.best_step >= self.patience * self.cycle_steps


def to_devices(batch: Batch, mesh: Mesh) -> Batch:
    """This process's rows, as its part of the global batch."""
    return jax.make_array_from_process_local_data(batch_sharding(mesh), batch)


def check_finite(scalars: Any) -> None:
    if scalars["first_bad_step"] != NO_BAD_STEP:
        raise UserError(
            f"The loss or a gradient was not finite at step {scalars['first_bad_step']}; nothing later was saved.\n"
            "Try a lower optimizer.learning_rate, or dtype=float32, in a new --workdir."
        )


def validate(step: Callable[[Batch], Any], batches: Iterable[Batch], count: int, mesh: Mesh) -> dict[str, float]:
    """Mean scores over `count` images. The rows that fill up the last batch are dropped."""
    results: list[Any] = []
    for batch in batches:
        results.append(step(to_devices(batch, mesh)))
        jax.block_until_ready(results[-1 - steps_ahead() :][0])  # Bounds the batches held on the device.
    scores = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *jax.device_get(results))
    return {name: float(values.mean()) for name, values in scores.items()}


@dataclasses.dataclass
class Loop:
    plan: Plan
    mesh: Mesh
    train_step: Callable[[TrainState, Batch], tuple[TrainState, Any]]
    validation: Validation | None
    checkpoints: Checkpoints
    monitor: Monitor
    progress: Progress

    def run(self, state: TrainState, batches: Iterable[Batch]) -> None:
        plan, step, interrupted = self.plan, self.plan.steps.start, False
        in_flight: collections.deque[tuple[int, Any]] = collections.deque()
        if plan.judges_start and self.validation and step == 0:
            scores = self._validate(self.validation, state, step)
            log.info("Before training: val loss %.4f, dice %.4f", scores["loss"], scores["dice"])
            self.checkpoints.save(step, *state.to_host(), self.progress)
        with stop_requests() as should_stop:
            for step, batch in enumerate(batches, start=plan.steps.start + 1):
                state, scalars = self.train_step(state, to_devices(batch, self.mesh))
                in_flight.append((step, jax.copy_to_host_async(scalars)))
                is_last, interrupted = step == plan.steps.stop, should_stop(step)
                ends_epoch = is_last or step % plan.steps_per_epoch == 0
                due = is_last or interrupted or step % plan.checkpoint_every == 0
                # Before any save, every step so far is known to be finite.
                while len(in_flight) > (0 if due or ends_epoch else steps_ahead()):
                    self._account(*in_flight.popleft())
                if ends_epoch:
                    self._end_epoch(state, step)
                gives_up = ends_epoch and not is_last and plan.is_out_of_patience(self.progress, step)
                if due or gives_up or self.progress.best_step == step:
                    self.monitor.flush()
                    self.checkpoints.save(step, *state.to_host(), self.progress)
                if gives_up:
                    log.info("Stopping early: validation was best at step %d.", self.progress.best_step)
                if gives_up or interrupted:
                    break
            self.checkpoints.wait()
        if self.progress.best_step == 0:
            log.warning(
                "Note: no step did better on the validation photos than the starting weights, which stay the best."
            )
        # A request that came during the last validation or save counts too, or a sweep would start its next run.
        if interrupted or should_stop(step + 1):
            raise Interrupted(f"Stopped and saved at step {step}. Run the same command to go on.")

    def _account(self, step: int, scalars: Any) -> None:
        scalars = jax.device_get(scalars)
        check_finite(scalars)
        self.progress.epoch.append(scores_of(scalars))
        self.monitor.step(step, scalars)

    def _end_epoch(self, state: TrainState, step: int) -> None:
        plan, progress, scores = self.plan, self.progress, None
        if self.validation and (step == plan.steps.stop or step % (plan.steps_per_epoch * plan.validate_every) == 0):
            scores = self._validate(self.validation, state, step)
        self.monitor.epoch(step, step / plan.steps_per_epoch, progress.epoch, scores)
        progress.epoch = []

    def _validate(self, validation: Validation, state: TrainState, step: int) -> dict[str, float]:
        scores, progress = validation(state), self.progress
        value = scores["loss"] if self.plan.best_by == "loss" else -scores[self.plan.best_by]
        progress.stale += 1
        if np.isfinite(value) and (progress.best_value is None or value < progress.best_value):
            progress.best_step, progress.best_value, progress.stale = step, value, 0
        return scores
