"""Muon (Jordan et al., 2024): momentum, with each kernel's update made nearly orthogonal."""

from typing import Any

import jax
import optax
from jax import Array

ADAM_RMS = 0.2
"""The typical size of Adam's updates (Liu et al., 2025). Matching it lets both share one learning rate."""
NARROWEST = 4


def is_matrix(name: str, param: Any) -> bool:
    """Whether Muon takes the parameter of this flat name."""
    return name.rpartition("/")[2] == "kernel" and min(param.shape[-1], param.size // param.shape[-1]) >= NARROWEST


def scale_by_muon() -> optax.GradientTransformation:
    """Muon for kernels and Adam for all else, by flat name. Unlike `optax.contrib.muon`, it applies no rate."""

    def axes(kernel: Array) -> Any:
        return optax.contrib.MuonDimensionNumbers(tuple(range(kernel.ndim - 1)), kernel.ndim - 1)

    def to_adams_size(update: Array, _: Any) -> Array:
        return update * ADAM_RMS * max(update.shape[-1], update.size // update.shape[-1]) ** 0.5

    muon = optax.chain(
        optax.contrib.scale_by_muon(weight_dimension_numbers=lambda kernels: jax.tree.map(axes, kernels)),
        optax.stateless_with_tree_map(to_adams_size),
    )
    return optax.partition(
        {"muon": muon, "adam": optax.scale_by_adam()},
        lambda params: {name: "muon" if is_matrix(name, param) else "adam" for name, param in params.items()},
    )
