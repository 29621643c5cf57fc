"""Random starting weights."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np


def parameter(module: nn.Module, name: str, init: Callable[..., Any], shape: tuple[int, ...]) -> jax.Array:
    """`module.param`, without its slow tracing of `init` on every call to check the shape."""
    value: Any = module.get_variable("params", name)
    return value if value is not None and value.shape == shape else module.param(name, init, shape)


def uniform(key: jax.Array, shape: tuple[int, ...], bound: float) -> Any:
    """Float32 values in [-bound, bound). NumPy draws them unless `key` is traced: XLA takes 0.5 s per shape."""
    if isinstance(key, jax.core.Tracer):
        return jax.random.uniform(key, shape, minval=-bound, maxval=bound)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    return (2 * rng.random(shape, np.float32) - 1) * bound


def kernel_init(key: jax.Array, shape: tuple[int, ...]) -> Any:
    """PyTorch's default for convolutions, which the papers' learning rates were chosen for."""
    return uniform(key, shape, math.prod(shape[:-1]) ** -0.5)
