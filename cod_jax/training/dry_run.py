"""`dry_run`: all of a launch's checks and a few timed steps, with no run folder made or changed."""

import contextlib
import dataclasses
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import psutil
from ml_collections import ConfigDict

from cod_jax.config import resolved
from cod_jax.console import phase
from cod_jax.inference.inspection import cost
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import distributed
from cod_jax.training.features import ACCELERATOR_BATCH, feature_shelf
from cod_jax.training.fitting import Steps
from cod_jax.training.loop import check_finite, to_devices
from cod_jax.training.peers import naming_lost_peers
from cod_jax.training.preparation import Preparation, preparing
from cod_jax.training.weights import Start
from cod_jax.trees import Tree
from input_pipeline import batches
from input_pipeline.batch_type import Batch
from input_pipeline.cache import bytes_text
from input_pipeline.errors import UserError
from input_pipeline.paths import writable_path

TIMING_SECONDS = 1.5


def dry_run(config: ConfigDict, workdir: str | os.PathLike[str], *, overwrite: bool = False) -> dict[str, Any]:
    """Refuses what `train` would refuse, and returns what the run would cost. docs/training.md lists the keys.

    The resized photos stay in the cache, where the run finds them.
    """
    run, config = RunFolder(writable_path(workdir, "--workdir")), resolved(config)
    with naming_lost_peers(), preparing(config, run, overwrite, _looking_at(run, overwrite)) as prepared:
        learner, plan, splits = prepared.learner, prepared.plan, prepared.splits
        start = prepared.start(run)
        with distributed.failing_together():
            features = _Features.of(prepared, start.frozen)
        with phase("Compiling and timing a few steps"):
            memory, step_seconds, look_seconds = _try_steps(prepared, start, features)
        steps = 0 if prepared.is_finished else len(plan.steps)
        validations = math.ceil(steps / (plan.steps_per_epoch * plan.validate_every))
        test_images = sum(map(len, prepared.test_sets))
        seconds = {
            "features": features.missing * features.seconds if steps else 0.0,
            "training": steps * step_seconds,
            "validation": validations * prepared.feed.val.steps_per_epoch * prepared.feed.val.batch_size * look_seconds,
            "test": test_images * (look_seconds + features.seconds),
        }
        images = splits.train[0].store.images
        entries = {images.path(example) for example in splits.train + splits.val}
        return {
            "model": config.model.name,
            **cost(learner.network, learner.shapes, learner.image_shape),
            "trained_parameters": sum(leaf.size for leaf in jax.tree.leaves(start.trained["params"])),
            "examples": {"train": len(splits.train), "val": len(splits.val), "test": test_images},
            "steps": steps,
            "batch_size": config.batch_size,
            "devices": jax.device_count(),
            "device": jax.local_devices()[0].device_kind,
            "dtype": str(learner.dtype),
            "memory_bytes": memory,
            "cache_bytes": {"images": len(entries) * images.dtype.itemsize, "features": features.size},
            "step_seconds": step_seconds,
            "estimated_seconds": {"total": sum(seconds.values()), **seconds},
        }


@contextlib.contextmanager
def _looking_at(run: RunFolder, overwrite: bool) -> Iterator[None]:
    """Refuses a folder that a run could not take. The lock is let go at once, so that no real run is kept out."""
    run.check_usable(overwrite)
    if run.record_file.exists():
        with run.locked(overwrite):
            pass
    yield


@dataclasses.dataclass(frozen=True)
class _Features:
    """What a frozen encoder's cached outputs would cost. None are written.

    Attributes:
        size: The bytes of all of them.
        missing: How many are not yet in the cache.
        seconds: To compute one.
        levels: One example's.
    """

    size: int = 0
    missing: int = 0
    seconds: float = 0.0
    levels: tuple[np.ndarray, ...] = ()

    @classmethod
    def of(cls, prepared: Preparation, frozen: Tree) -> "_Features":
        learner = prepared.learner
        wanted = prepared.feed.wanted_features(learner)
        views = [example.flipped(flip) for examples, flips in wanted for example in examples for flip in flips]
        if not views:
            return cls()
        store = views[0].store
        shelf = feature_shelf(learner.network, frozen, learner.config.dtype, store)
        missing = len(shelf.missing(views))
        store.lease.check_room(missing * shelf.dtype.itemsize, "the features")
        made, group = (
            iter(shelf.make(itertools.cycle(views))),
            1 if jax.default_backend() == "cpu" else ACCELERATOR_BATCH,
        )
        seconds = _seconds(lambda: list(itertools.islice(made, group)), together=False) / group
        record = next(made)[1]
        levels = tuple(record[name] for name in shelf.dtype.names or ())
        return cls(len(views) * shelf.dtype.itemsize, missing, seconds, levels)

    def added_to(self, batch: Batch) -> Batch:
        """One example's features stand in for every row's, since a step's time does not depend on their values."""
        if self.levels:
            batch["features"] = tuple(np.stack([level] * len(batch["image"])) for level in self.levels)
        return batch


def _try_steps(prepared: Preparation, start: Start, features: _Features) -> tuple[int, float, float]:
    """A step's bytes on each device, its seconds, and the seconds that validation takes for each image."""
    feed, first = prepared.feed, prepared.plan.steps.start
    steps, state = Steps.of(prepared, start)

    def placed(batch: Batch) -> Batch:
        return to_devices(features.added_to(batch), steps.mesh)

    train_step = steps.train.lower(state, steps.frozen, placed(feed.train[first])).compile()
    memory = _checked_memory(train_step.memory_analysis())

    def step() -> None:
        nonlocal state
        state, scalars = train_step(state, steps.frozen, placed(next(stream)))
        scalars = jax.device_get(scalars)
        if scalars["first_bad_step"] <= prepared.plan.steps.stop:  # A short run never takes the last steps timed.
            check_finite(scalars)

    with contextlib.closing(batches.stream(feed.train, range(first, 2**31))) as stream:
        step_seconds = _seconds(step)
    if not (feed.val.examples or prepared.test_sets):
        return memory, step_seconds, 0.0
    batch = placed(jax.tree.map(lambda x: x[:: prepared.learner.config.accumulate], feed.train[first]))
    seconds = _seconds(lambda: jax.block_until_ready(steps.validation(state, steps.frozen, batch)))
    return memory, step_seconds, seconds / feed.val.batch_size


def _checked_memory(analysis: Any) -> int:
    """XLA's plan for the step. One that cannot fit is refused before it is tried, since the system might kill it."""
    needed = analysis.argument_size_in_bytes + analysis.temp_size_in_bytes
    needed += analysis.output_size_in_bytes - analysis.alias_size_in_bytes
    own = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    available = own or psutil.virtual_memory().total // jax.local_device_count()
    if needed > available:
        raise UserError(
            f"A step needs {bytes_text(needed)} on each device, which has {bytes_text(available)}.\n"
            "Raise accumulate, set remat=True, or lower batch_size or image_size."
        )
    return needed


def _seconds(work: Callable[[], object], together: bool = True) -> float:
    """The mean time of `work` after its first call. Processes that work `together` keep to the first one's clock."""
    work()
    begun, count, elapsed = time.perf_counter(), 0, 0.0
    while not count or elapsed < TIMING_SECONDS:
        work()
        count, elapsed = count + 1, time.perf_counter() - begun
        elapsed = distributed.gather(elapsed)[0] if together else elapsed
    return elapsed / count
