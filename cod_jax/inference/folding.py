"""Weights prepared once for inference: BatchNorm folded into kernels, which are padded and cast."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from cod_jax import runtime, trees
from cod_jax.layers.modules import FOLDED
from cod_jax.trees import Tree


def fold(network: nn.Module, variables: Tree, image_shape: tuple[int, ...]) -> Tree:
    """Variables on the device that give the same predictions as `variables` out of training, with less work."""

    def prepare(variables: Tree) -> Tree:
        return dict(network.apply(variables, jnp.zeros((1, *image_shape), jnp.uint8), False, mutable=[FOLDED])[1])

    prepared = runtime.jit(prepare, jnp.float32)(variables)
    modules = {path[1:-1] for path in flatten_dict(prepared)}
    return jax.device_put({**trees.select(variables, lambda path: path[1:-1] not in modules), **prepared})
