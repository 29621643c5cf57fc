"""Orbax checkpoints. A run keeps its latest and its best."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from cod_jax.storage.run_folder import RunFolder
from cod_jax.training.step import TrainState
from cod_jax.trees import Tree
from input_pipeline.errors import UserError
from input_pipeline.storage import read_json

_WRITE_ERRORS = (OSError, ValueError)  # TensorStore reports a full disk as a ValueError.


@dataclasses.dataclass
class Progress:
    """What the loop must remember across a resume, besides the training state.

    Attributes:
        best_step, best_value: The best validation so far; lower is better.
        stale: The validations since then.
        epoch: The training scores of each step of the unfinished epoch.
    """

    best_step: int | None = None
    best_value: float | None = None
    stale: int = 0
    epoch: list[dict[str, float]] = dataclasses.field(default_factory=list)


class _LatestAndBest:
    """A preservation policy. Orbax's own `best_fn` would keep the best in place of the latest."""

    best: int | None = None

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> Sequence[bool]:
        latest = max((checkpoint.step for checkpoint in checkpoints), default=None)
        return [checkpoint.step in (latest, self.best) for checkpoint in checkpoints]


def _quieten() -> None:
    """Orbax logs its housekeeping through absl, and logs each failure before raising it."""
    logging.getLogger("absl").setLevel(logging.CRITICAL)


class Checkpoints:
    """Saves in the background, and collectively when there are several processes."""

    def __init__(self, run: RunFolder) -> None:
        _quieten()
        self._run, self._policy = run, _LatestAndBest()
        options = ocp.CheckpointManagerOptions(preservation_policy=self._policy, cleanup_tmp_directories=True)
        # Weights hardly compress.
        handlers = {item: ocp.PyTreeCheckpointHandler(use_compression=False) for item in ("variables", "optimizer")}
        self._manager = ocp.CheckpointManager(
            run.checkpoints, options=options, item_handlers=handlers | {"progress": ocp.JsonCheckpointHandler()}
        )

    def save(self, state: TrainState, progress: Progress, step: int) -> None:
        self.wait()
        self._policy.best = progress.best_step
        state = jax.device_get(state)  # Every process has all of it, and Orbax takes twice as long over JAX's arrays.
        items = ocp.args.Composite(
            variables=ocp.args.PyTreeSave(state.variables),
            optimizer=ocp.args.PyTreeSave(state.opt_state),
            progress=ocp.args.JsonSave(dataclasses.asdict(progress)),
        )
        try:
            self._manager.save(step, args=items, force=True)
        except _WRITE_ERRORS as error:
            raise self._failure(error) from error

    def wait(self) -> None:
        try:
            self._manager.wait_until_finished()
        except _WRITE_ERRORS as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> UserError:
        cause = str(error).splitlines()[0].partition(" [")[0][:300]
        return UserError(
            f"Could not save a checkpoint in {self._run.checkpoints}: {cause}\n"
            "The last one is intact. Free some space, and run the same command to go on."
        )

    def close(self) -> None:
        self.wait()
        self._manager.close()


def _restore(run: RunFolder, step: int, item: str, like: Any = None) -> Any:
    """As NumPy arrays, which do not depend on the devices that saved them."""
    _quieten()
    path = run.checkpoints / str(step) / item
    # Reading needs no other process, and they may have left already.
    alone = ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})
    try:
        with ocp.Checkpointer(
            ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
        ) as reader:
            like = reader.metadata(path).item_metadata.tree if like is None else like
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
            return reader.restore(path, args=ocp.args.PyTreeRestore(like, restore_args=as_numpy))
    except Exception as error:  # Orbax wraps TensorStore's errors in a bare Exception.
        raise UserError(f"The checkpoint {path} is incomplete or damaged. Copy the run folder again, whole.") from error


def restore_variables(run: RunFolder, step: int) -> Tree:
    return _restore(run, step, "variables")


def restore_optimizer(run: RunFolder, step: int, like: Any) -> Any:
    return _restore(run, step, "optimizer", like)


def restore_progress(run: RunFolder, step: int) -> Progress:
    return Progress(**read_json(run.checkpoints / str(step) / "progress" / "metadata"))
