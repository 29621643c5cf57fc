"""A network's variables: their shapes, and random starting values."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from cod_jax import runtime
from cod_jax.aliases import Path
from cod_jax.layers.modules import ATTENTION
from cod_jax.layers.target import tracing_for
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
    abstract and all else is eager, so only the initialisers run. Those within `nn.remat`, `nn.scan` or `nn.jit` are
    traced all the same, and are compiled.
    """
    flat: dict[Path, Any] = {}

    def trace(images: jax.Array) -> dict[Path, jax.Array]:
        with jax.ensure_compile_time_eval():
            made = _init(network, jax.random.key(seed), images)
        flat.update(flatten_dict({name: made.get(name, {}) for name in COLLECTIONS}))
        return {path: value for path, value in flat.items() if isinstance(value, jax.core.Tracer)}

    with jax.default_device(runtime.host_device()):
        images = _images(image_shape)
        traced = jax.jit(trace).trace(images)
        if traced.out_info:
            flat.update(traced.lower().compile()(np.zeros(images.shape, images.dtype)))
    return {name: {} for name in COLLECTIONS} | unflatten_dict(jax.device_get(flat))
