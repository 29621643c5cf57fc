"""A network's variables: their shapes, and random starting values."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from cod_jax import runtime
from cod_jax.layers.modules import ATTENTION
from cod_jax.layers.target import tracing_for
from cod_jax.spec import Path
from cod_jax.trees import Tree

COLLECTIONS = ("params", "batch_stats")


def _init(network: nn.Module, key: jax.Array, images: Any) -> Tree:
    with tracing_for("plain"):
        return dict(network.init(key, images, True))


def _images(image_shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((2, *image_shape), jnp.uint8)


def describe(network: nn.Module, image_shape: tuple[int, ...]) -> tuple[Tree, list[Path]]:
    """The variables' shapes, and the paths of the attention blocks. Nothing is computed."""
    shapes = jax.eval_shape(lambda images: _init(network, jax.random.key(0), images), _images(image_shape))
    blocks = [path[:-1] for path in flatten_dict(shapes.get(ATTENTION, {}))]
    return {name: shapes.get(name, {}) for name in COLLECTIONS}, blocks


def random_variables(network: nn.Module, image_shape: tuple[int, ...], seed: int) -> Tree:
    """Starting values, as NumPy arrays.

    Under `jax.jit` every initialiser would be compiled, and run eagerly so would every layer. Here the images are
    abstract and all else is eager, so only the initialisers run.
    """
    variables = {}

    def trace(images: jax.Array) -> None:
        with jax.ensure_compile_time_eval():
            made = _init(network, jax.random.key(seed), images)
        variables.update({name: jax.device_get(made.get(name, {})) for name in COLLECTIONS})

    with jax.default_device(runtime.host_device()):
        jax.eval_shape(trace, _images(image_shape))
    return variables
