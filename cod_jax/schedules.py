"""CAMO-UNet's learning-rate schedules, as optax pieces for any model.

>>> import jax.numpy as jnp, optax
>>> params = {"shallow": jnp.zeros(1), "gate": jnp.zeros(1)}
>>> rates = {
...     "conv": scale_by_rate(triangular_cycle(0.0, 1.0, alpha=2, depth=0)),
...     "attention": scale_by_attention(0.0, 1.0, depth=0, attention_weight=0.5, decay=0.0),
... }
>>> optimizer = by_group(rates, {"shallow": "conv", "gate": "attention"})  # Chain it after optax.scale_by_adam().
>>> ones = {"shallow": jnp.ones(1), "gate": jnp.ones(1)}
>>> updates, state = optimizer.update(ones, optimizer.init(params), attention={0: 0.8})
>>> round(float(updates["gate"][0]), 3)
-1.4
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

Schedule = Callable[[Any], Any]


def triangular_cycle(min_rate: float, max_rate: float | Schedule, alpha: float, depth: int) -> Schedule:
    """Eq. 1: rises from `min_rate` to `max_rate` in alpha * 2^depth steps, and falls back in as many.

    `max_rate` may itself be a schedule, such as `cosine_annealing`, which then is the envelope of the peaks.
    """
    period = 2 * alpha * 2**depth

    def schedule(step: ArrayLike) -> Array:
        peak = max_rate(step) if callable(max_rate) else max_rate
        progress = jnp.mod(step, period) / period
        return min_rate + (peak - min_rate) * jnp.maximum(0, 1 - jnp.abs(2 * progress - 1))

    return schedule


def cosine_annealing(min_rate: float, max_rate: float, total_steps: int) -> Schedule:
    """Eq. 2: half a cosine from `max_rate` to `min_rate`, which then holds."""
    fall = optax.cosine_decay_schedule(max_rate - min_rate, total_steps)
    return lambda step: min_rate + fall(step)


class RateState(NamedTuple):
    """The number of updates so far, and the rate that the last one used."""

    step: Array
    rate: Array


def _scale(rate_at: Callable[[Array, Mapping[str, Any]], Array]) -> optax.GradientTransformationExtraArgs:
    def init(params: Any) -> RateState:
        return RateState(jnp.zeros((), jnp.int32), jnp.zeros((), jnp.float32))

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, RateState]:
        rate = jnp.asarray(rate_at(state.step, extra), jnp.float32)
        return jax.tree.map(lambda update: -rate * update, updates), RateState(state.step + 1, rate)

    return optax.GradientTransformationExtraArgs(init, update)


def scale_by_rate(schedule: Schedule) -> optax.GradientTransformationExtraArgs:
    """Like `optax.scale_by_learning_rate`, but keeps the rate in its state, for logging."""
    return _scale(lambda step, extra: schedule(step))


def scale_by_attention(
    min_rate: float, max_rate: float | Schedule, depth: int, attention_weight: float, decay: float
) -> optax.GradientTransformationExtraArgs:
    """Eq. 3: min + (max - min) * (1 + lambda * attention) * exp(-k t), with lambda `attention_weight` and k `decay`.

    Call `update` with `attention={depth: value}`: the sum, over that depth's attention blocks, of their mean gate.
    """

    def rate_at(step: Array, extra: Mapping[str, Any]) -> Array:
        peak = max_rate(step) if callable(max_rate) else max_rate
        factor = 1 + attention_weight * extra["attention"][depth]
        return min_rate + (peak - min_rate) * factor * jnp.exp(-decay * step)

    return _scale(rate_at)


def by_group(rates: Mapping[str, Any], labels: Any) -> optax.GradientTransformationExtraArgs:
    """Gives each parameter its group's rate. `labels` is shaped like the parameters; an unknown label is an error."""
    for path, label in jax.tree.leaves_with_path(labels, is_leaf=lambda label: label is None):
        if label not in rates:
            raise ValueError(
                f"Parameter {jax.tree_util.keystr(path)} is in no group: {label!r} is not in {list(rates)}."
            )
    return optax.multi_transform(dict(rates), labels)


def current_rates(state: Any) -> dict[str, Array]:
    """Each group's last rate, from the state of a `by_group` transformation."""
    return {group: masked.inner_state.rate for group, masked in state.inner_states.items()}
