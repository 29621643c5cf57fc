"""Orbax checkpoints. A run keeps its latest and its best.

Orbax spends a millisecond or two on each array, so the arrays of each dtype are packed into one.
"""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from cod_jax import trees
from cod_jax.storage.identity import digest
from cod_jax.storage.quiet import quiet_orbax
from cod_jax.storage.run_folder import CONTENTS_FILE, CONTENTS_ITEM, RunFolder
from cod_jax.trees import Tree
from input_pipeline.errors import UserError
from input_pipeline.storage import read_json

with quiet_orbax():
    import orbax.checkpoint as ocp

_WRITE_ERRORS = (OSError, ValueError)  # TensorStore reports a full disk as a ValueError.

Arrays = dict[str, np.ndarray]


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


class Checkpoints:
    """Saves in the background, and collectively when there are several processes."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._policy = run, ocp.checkpoint_managers.AnyPreservationPolicy([])
        options = ocp.CheckpointManagerOptions(preservation_policy=self._policy, cleanup_tmp_directories=True)
        handlers = {
            "variables": ocp.PyTreeCheckpointHandler(use_compression=False),  # Weights hardly compress.
            "optimizer": ocp.PyTreeCheckpointHandler(use_compression=False),
            "progress": ocp.JsonCheckpointHandler(),
            CONTENTS_ITEM: ocp.JsonCheckpointHandler(CONTENTS_FILE),
        }
        with contextlib.ExitStack() as stack:
            stack.enter_context(quiet_orbax())
            self._manager = ocp.CheckpointManager(run.checkpoints, options=options, item_handlers=handlers)
            stack.callback(self._manager.close)
            self._cleanup = stack.pop_all()

    def save(self, step: int, variables: Tree, optimizer: Mapping[str, np.ndarray], progress: Progress) -> None:
        """Takes arrays on the host, and has copied them by the time it returns."""
        self.wait()
        # Orbax's `BestN` knows only the metrics that it was given, and was given none in format 1.
        best = ocp.checkpoint_managers.CustomSteps([] if progress.best_step is None else [progress.best_step])
        self._policy.policies = [ocp.checkpoint_managers.LatestN(1), best]
        items: dict[str, Any] = {"progress": ocp.args.JsonSave(dataclasses.asdict(progress))}
        contents = {}
        for item, arrays in (("variables", trees.flatten(variables)), ("optimizer", optimizer)):
            packed, contents[item] = _pack(arrays)
            if packed:  # Orbax refuses to save nothing.
                items[item] = ocp.args.PyTreeSave(packed)
        items[CONTENTS_ITEM] = ocp.args.JsonSave(contents)
        with self._explained():
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def wait(self) -> None:
        with self._explained():
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._explained(), self._cleanup:
            self._manager.wait_until_finished()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _WRITE_ERRORS as error:
            cause = str(error).splitlines()[0].partition(" [")[0][:300]
            raise UserError(
                f"Could not save a checkpoint in {self._run.checkpoints}: {cause}\n"
                "The last one is intact. Free some space, and run the same command to go on."
            ) from error


def _pack(arrays: Mapping[str, Any]) -> tuple[Arrays, dict[str, Any]]:
    """One vector for each dtype, and the table of contents that `_unpack` needs."""
    shapes: dict[str, list[tuple[str, tuple[int, ...]]]] = {}
    for name, array in arrays.items():
        shapes.setdefault(array.dtype.name, []).append((name, array.shape))
    vectors = {dtype: np.concatenate([np.ravel(arrays[name]) for name, _ in own]) for dtype, own in shapes.items()}
    return {dtype: v for dtype, v in vectors.items() if v.size}, {"checksum": digest(arrays), "shapes": shapes}


def _unpack(packed: Arrays, contents: Mapping[str, Any]) -> Arrays:
    arrays: Arrays = {}
    for dtype, own in contents["shapes"].items():
        parts = np.split(packed.get(dtype, np.empty(0, dtype)), np.cumsum([math.prod(shape) for _, shape in own])[:-1])
        arrays |= {name: part.reshape(shape) for (name, shape), part in zip(own, parts, strict=True)}
    if digest(arrays) != contents["checksum"]:
        raise ValueError("The arrays do not match their checksum.")
    return arrays


@contextlib.contextmanager
def _reading(run: RunFolder, step: int) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Orbax wraps TensorStore's errors in a bare Exception.
        path, others = run.checkpoints / str(step), [other for other in run.steps() if other != step]
        instead = f", or move it away to use the checkpoint of step {others[-1]}" if others else ""
        raise UserError(f"The checkpoint {path} is damaged. Restore it from a copy{instead}.", path) from error


def _read_item(run: RunFolder, step: int, item: str) -> Arrays:
    """As NumPy arrays, which do not depend on the devices that saved them, named by their paths in the saved tree."""
    path = run.checkpoints / str(step) / item
    # Reading needs no other process, and they may have left already.
    alone = ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})
    with quiet_orbax():
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as reader:
            like = reader.metadata(path).item_metadata.tree
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
            tree = reader.restore(path, args=ocp.args.PyTreeRestore(like, restore_args=as_numpy))
    return {jax.tree_util.keystr(keys, simple=True, separator="/"): x for keys, x in jax.tree.leaves_with_path(tree)}


def _restore(run: RunFolder, step: int, item: str) -> Arrays:
    with _reading(run, step):
        if (contents := run.contents(step)) is None:
            arrays = _read_item(run, step, item)
            if "float32" in arrays:
                raise ValueError("The arrays are packed, and their table of contents is missing.")
            return arrays
        return _unpack(_read_item(run, step, item) if contents[item]["shapes"] else {}, contents[item])


def restore_variables(run: RunFolder, step: int) -> Tree:
    return trees.unflatten(_restore(run, step, "variables"))


def restore_optimizer(run: RunFolder, step: int) -> Arrays:
    arrays = _restore(run, step, "optimizer")
    return arrays if run.contents(step) else _with_optax_muon(arrays)


def _with_optax_muon(arrays: Arrays) -> Arrays:
    """Format 1 kept Muon's momentum as a decaying sum. Optax keeps it as a moving average, beside two more arrays.

    Its count serves only a bias correction, which format 1 did not make, and which vanishes as the count grows.
    """
    migrated = {}
    for name, array in arrays.items():
        if match := re.fullmatch(r"(.*inner_states/muon/inner_state/0)/trace/(.*)", name):
            migrated[f"{match[1]}/mu/{match[2]}"] = array * np.float32(0.05)
            migrated[f"{match[1]}/count"] = np.array(10**6, np.int32)
            migrated[f"{match[1]}/ns_coeffs"] = np.array([3.4445, -4.775, 2.0315], np.float32)
        else:
            migrated[name] = array
    return migrated


def restore_progress(run: RunFolder, step: int) -> Progress:
    with _reading(run, step):
        return Progress(**read_json(run.checkpoints / str(step) / "progress" / "metadata"))
