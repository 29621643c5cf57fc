"""The training and validation steps. They need only JAX, Flax and Optax."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from cod_jax import runtime, schedules, trees
from cod_jax.optim.optimizer import Optimizer
from cod_jax.optim.packing import Buffers
from cod_jax.sharding import DATA, batch_sharding, replicated
from cod_jax.training.objective import Objective
from cod_jax.training.state import NO_BAD_STEP, TrainState
from cod_jax.trees import Tree
from input_pipeline.batch_type import Batch

Pass = Callable[[TrainState, Tree, Batch, Array], tuple[Buffers, Any]]
"""`(state, frozen variables, batch, draw)` -> the new BatchNorm statistics, and `(gradients, scores, attention)`."""


def make_train_step(
    objective: Objective, optimizer: Optimizer, mesh: Mesh, microbatches: int = 1, per_device_statistics: bool = False
) -> Any:
    """The jitted `(state, frozen variables, batch) -> (state, scalars)`. It donates the state.

    BatchNorm sees the whole microbatch, or with `per_device_statistics` each device's share of it.
    """

    def gradients(state: TrainState, frozen: Tree, batch: Batch, draw: Array) -> tuple[Buffers, Any]:
        variables = state.variables

        def mean_loss(params: Tree) -> tuple[Array, Any]:
            merged = trees.merge(frozen, variables | {"params": params})
            scores, written = objective(merged, batch, True, state.seed, draw)
            means = jax.tree.map(jnp.mean, scores)
            return means["loss"], (means, written)

        grads, (means, written) = jax.grad(mean_loss, has_aux=True)(variables["params"])
        new_stats = state.stats_packing.pack(written.get("batch_stats", {}))
        return new_stats, (state.param_packing.pack(grads), means, objective.attention_by_depth(written))

    one_pass = _on_each_device(gradients, mesh) if per_device_statistics and mesh.size > 1 else gradients
    whole_batch = _accumulated(one_pass, microbatches) if microbatches > 1 else one_pass

    def train_step(state: TrainState, frozen: Tree, batch: Batch) -> tuple[TrainState, dict[str, Array]]:
        batch_stats, (grads, scalars, attention) = whole_batch(state, frozen, batch, state.step)
        # Before clipping, which would turn an infinite gradient into a finite one.
        finite = jnp.stack([jnp.isfinite(x).all() for x in (scalars["loss"], *grads.values())]).all()
        first_bad_step = jnp.where(
            ~finite & (state.first_bad_step == NO_BAD_STEP), state.step + 1, state.first_bad_step
        )
        updates, opt_state = optimizer.transform.update(grads, state.opt_state, state.params, attention=attention)
        rates = {f"rate/{group}": rate for group, rate in schedules.current_rates(opt_state[-1]).items()}
        new_state = state.replace(
            step=state.step + 1,
            params=optax.apply_updates(state.params, updates),
            batch_stats=batch_stats,
            opt_state=opt_state,
            first_bad_step=first_bad_step,
        )
        return new_state, {**scalars, **rates, "first_bad_step": first_bad_step}

    return _jit(train_step, objective, mesh, donate_argnums=0)


def _on_each_device(one_pass: Pass, mesh: Mesh) -> Pass:
    """Each device takes its share of the batch alone, and all that they find is averaged once, at the end."""

    def local(state: TrainState, frozen: Tree, batch: Batch, draw: Array) -> tuple[Buffers, Any]:
        return jax.lax.pmean(one_pass(state, frozen, batch, draw * mesh.size + jax.lax.axis_index(DATA)), DATA)

    whole = PartitionSpec()
    shares = (whole, whole, PartitionSpec(DATA), whole)
    return jax.shard_map(local, mesh=mesh, in_specs=shares, out_specs=whole, check_vma=False)


def _accumulated(one_pass: Pass, count: int) -> Pass:
    """The mean over `count` microbatches. Microbatch j is every `count`-th image from j, so it spans all devices."""

    def accumulate(state: TrainState, frozen: Tree, batch: Batch, step: Array) -> tuple[Buffers, Any]:
        parts = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)

        def add(carry: Any, part_and_draw: tuple[Batch, Array]) -> tuple[Any, None]:
            stats, results = one_pass(state.replace(batch_stats=carry[0]), frozen, *part_and_draw)
            return (stats, jax.tree.map(lambda total, x: total + x / count, carry[1], results)), None

        shapes = jax.eval_shape(one_pass, state, frozen, jax.tree.map(lambda x: x[0], parts), step)[1]
        start = state.batch_stats, jax.tree.map(jnp.zeros_like, shapes)
        return jax.lax.scan(add, start, (parts, step * count + jnp.arange(count)))[0]

    return accumulate


def make_validation_step(objective: Objective, mesh: Mesh) -> Any:
    """The jitted `(state, frozen variables, batch) -> each image's scores`, which every process receives whole."""

    def validation_step(state: TrainState, frozen: Tree, batch: Batch) -> dict[str, Array]:
        return objective(trees.merge(frozen, state.variables), batch, train=False)[0]

    return _jit(validation_step, objective, mesh)


def _jit(step: Callable[[TrainState, Tree, Batch], Any], objective: Objective, mesh: Mesh, **options: Any) -> Any:
    """Only the batch is sharded."""
    whole = replicated(mesh)
    options |= {"in_shardings": (whole, whole, batch_sharding(mesh)), "out_shardings": whole}
    return runtime.jit(step, objective.dtype, objective.rounding, **options)
