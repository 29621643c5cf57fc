"""Muon (Jordan et al., 2024): momentum, with each kernel's update made nearly orthogonal."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 5
ADAM_RMS = 0.2
"""The typical size of Adam's updates (Liu et al., 2025). Matching it lets both share one learning rate."""
NARROWEST = 4


def _orthogonal(update: Array) -> Array:
    x = update.reshape(-1, update.shape[-1])
    is_tall = x.shape[0] > x.shape[1]
    x = (x.T if is_tall else x) / (jnp.linalg.norm(x) + 1e-12)
    a, b, c = NEWTON_SCHULZ

    def iterate(_: int, x: Array) -> Array:
        gram = x @ x.T
        return a * x + (b * gram + c * gram @ gram) @ x

    x = jax.lax.fori_loop(0, ITERATIONS, iterate, x) * ADAM_RMS * x.shape[1] ** 0.5
    return (x.T if is_tall else x).reshape(update.shape)


def scale_by_muon() -> optax.GradientTransformation:
    """Muon for kernels, and Adam for all else. Unlike `optax.contrib.muon` it leaves the rates to our schedules."""

    def label(path: tuple[jax.tree_util.DictKey, ...], param: Array) -> str:
        is_matrix = path[-1].key == "kernel" and min(param.shape[-1], param.size // param.shape[-1]) >= NARROWEST
        return "muon" if is_matrix else "adam"

    muon = optax.chain(
        optax.trace(MOMENTUM, nesterov=True), optax.stateless_with_tree_map(lambda update, _: _orthogonal(update))
    )
    return optax.partition(
        {"muon": muon, "adam": optax.scale_by_adam()}, lambda params: jax.tree.map_with_path(label, params)
    )
