"""The training and validation steps. They need only JAX, Flax and Optax."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict
from jax import Array
from jax.sharding import Mesh

from cod_jax import schedules, trees
from cod_jax.layers.modules import ATTENTION
from cod_jax.layers.target import compiler_options
from cod_jax.sharding import batch_sharding, replicated
from cod_jax.spec import Path, Predictions
from cod_jax.trees import Tree
from input_pipeline.batch_type import Batch

NO_BAD_STEP = -1


class TrainState(flax.struct.PyTreeNode):
    """All that a step changes. Frozen variables travel beside it, and have no optimiser state.

    The dropout's seed is here, as data, so that a sweep's seeds share one compiled step.
    """

    step: Array
    params: Tree
    batch_stats: Tree
    opt_state: Any
    first_bad_step: Array
    seed: Array

    @classmethod
    def create(cls, variables: Tree, optimizer: optax.GradientTransformation) -> "TrainState":
        return cls.at(0, variables, optimizer.init(variables["params"]))

    @classmethod
    def at(cls, step: int, variables: Tree, opt_state: Any, seed: int = 0) -> "TrainState":
        return cls(
            step=jnp.array(step, jnp.int32),
            params=variables["params"],
            batch_stats=variables.get("batch_stats", {}),
            opt_state=opt_state,
            first_bad_step=jnp.array(NO_BAD_STEP, jnp.int32),
            seed=jnp.array(seed % 2**32, jnp.uint32),
        )

    @property
    def variables(self) -> Tree:
        return {"params": self.params, "batch_stats": self.batch_stats}


@dataclasses.dataclass(frozen=True)
class Objective:
    """A network, each image's loss, and the depth of a module's path."""

    network: nn.Module
    loss: Callable[[Predictions, Mapping[str, Array]], Array]
    depth: Callable[[Path], int]

    def __call__(
        self, variables: Tree, batch: Batch, train: bool, seed: Array | int = 0, draw: Array | int = 0
    ) -> tuple[dict[str, Array], Tree]:
        """Each image's loss, accuracy and Dice, and the collections that the forward pass wrote.

        `draw` numbers the microbatches of a run, so dropout needs no state to resume.
        """
        cached = {"features": batch["features"]} if "features" in batch else {}
        mutable = ["batch_stats", ATTENTION] if train else []
        rngs = {"dropout": jax.random.fold_in(jax.random.key(seed), draw)}
        predictions, written = self.network.apply(
            variables, batch["image"], train, mutable=mutable, rngs=rngs, **cached
        )
        targets = {name: batch[name].astype(jnp.float32) / 255 for name in ("mask", "edge")}
        found, truth = predictions.mask >= 0, targets["mask"] > 0.5
        overlap, sizes = (found & truth).sum((1, 2)), found.sum((1, 2)) + truth.sum((1, 2))
        scores = {
            "loss": self.loss(predictions, targets),
            "accuracy": 1 - (sizes - 2 * overlap) / truth[0].size,
            "dice": jnp.where(sizes > 0, 2 * overlap / jnp.maximum(sizes, 1), 1),
        }
        return scores, dict(written)

    def attention_by_depth(self, written: Tree) -> dict[int, Array]:
        """Eq. 3's sum, over the attention blocks at each depth, of their mean gate."""
        sums: dict[int, Array] = {}
        for path, gate in flatten_dict(written.get(ATTENTION, {})).items():
            depth = self.depth(path)
            sums[depth] = sums.get(depth, 0) + gate.mean(dtype=jnp.float32)
        return sums


def make_train_step(
    objective: Objective, optimizer: optax.GradientTransformationExtraArgs, mesh: Mesh, microbatches: int = 1
) -> Any:
    """The jitted `(state, frozen variables, batch) -> (state, scalars)`. It donates the state."""

    def gradients(state: TrainState, batch_stats: Tree, frozen: Tree, batch: Batch, draw: Array) -> tuple[Tree, Any]:
        def mean_loss(params: Tree) -> tuple[Array, Any]:
            variables = trees.merge(frozen, {"params": params, "batch_stats": batch_stats})
            scores, written = objective(variables, batch, True, state.seed, draw)
            means = jax.tree.map(jnp.mean, scores)
            return means["loss"], (means, written)

        grads, (means, written) = jax.grad(mean_loss, has_aux=True)(state.params)
        trained = flatten_dict(batch_stats)
        new_stats = trees.select(written.get("batch_stats", {}), trained.__contains__)
        return new_stats, (grads, means, objective.attention_by_depth(written))

    def accumulate(state: TrainState, frozen: Tree, batch: Batch) -> tuple[Tree, Any]:
        # Microbatch j is every n-th image from j, so it spans all devices however many there are.
        parts = jax.tree.map(lambda x: x.reshape(-1, microbatches, *x.shape[1:]).swapaxes(0, 1), batch)
        draws = state.step * microbatches + jnp.arange(microbatches)

        def add(carry: Any, part_and_draw: tuple[Batch, Array]) -> tuple[Any, None]:
            stats, results = gradients(state, carry[0], frozen, *part_and_draw)
            return (stats, jax.tree.map(lambda total, x: total + x / microbatches, carry[1], results)), None

        first = jax.tree.map(lambda x: x[0], parts)
        shapes = jax.eval_shape(gradients, state, state.batch_stats, frozen, first, state.step)[1]
        return jax.lax.scan(add, (state.batch_stats, jax.tree.map(jnp.zeros_like, shapes)), (parts, draws))[0]

    def train_step(state: TrainState, frozen: Tree, batch: Batch) -> tuple[TrainState, dict[str, Array]]:
        if microbatches == 1:
            batch_stats, (grads, scalars, attention) = gradients(state, state.batch_stats, frozen, batch, state.step)
        else:
            batch_stats, (grads, scalars, attention) = accumulate(state, frozen, batch)
        # Before clipping, which would turn an infinite gradient into a finite one.
        finite = jnp.isfinite(jnp.concatenate([x.ravel() for x in (scalars["loss"], *jax.tree.leaves(grads))])).all()
        first_bad_step = jnp.where(
            ~finite & (state.first_bad_step == NO_BAD_STEP), state.step + 1, state.first_bad_step
        )
        updates, opt_state = optimizer.update(grads, state.opt_state, state.params, attention=attention)
        params = optax.apply_updates(state.params, updates)
        rates = {f"rate/{group}": rate for group, rate in schedules.current_rates(opt_state[-1]).items()}
        new_state = TrainState(state.step + 1, params, batch_stats, opt_state, first_bad_step, state.seed)
        return new_state, {**scalars, **rates, "first_bad_step": first_bad_step}

    return _jit(train_step, mesh, donate_argnums=0)


def make_validation_step(objective: Objective, mesh: Mesh) -> Any:
    """The jitted `(variables, frozen variables, batch) -> each image's scores`, which every process receives whole."""

    def validation_step(variables: Tree, frozen: Tree, batch: Batch) -> dict[str, Array]:
        return objective(trees.merge(frozen, variables), batch, train=False)[0]

    return _jit(validation_step, mesh)


def _jit(step: Callable[[Any, Tree, Batch], Any], mesh: Mesh, **options: Any) -> Any:
    """Only the batch is sharded."""
    whole = replicated(mesh)
    shardings = (whole, whole, batch_sharding(mesh))
    return jax.jit(step, in_shardings=shardings, out_shardings=whole, compiler_options=compiler_options(), **options)
