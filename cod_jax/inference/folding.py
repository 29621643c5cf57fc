"""Weights prepared once for inference: BatchNorm folded into kernels, which are padded and cast."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from cod_jax import runtime, trees
from cod_jax.layers.modules import FOLDED
from cod_jax.trees import Tree


def fold(
    network: nn.Module, variables: Tree, image_shape: tuple[int, ...], rounded: bool = False, method: str | None = None
) -> Tree:
    """Variables on the device that give the same results as `variables` out of training, with less work.

    `rounded` is as for `runtime.jit`. `method` names one that takes only the images, in place of the whole network.
    """

    def prepare(variables: Tree) -> Tree:
        inputs = jnp.zeros((1, *image_shape), jnp.uint8), *([] if method else [False])
        return dict(network.apply(variables, *inputs, mutable=[FOLDED], method=method)[1])

    prepared = runtime.jit(prepare, jnp.float32, rounded)(variables)
    modules = {path[1:-1] for path in flatten_dict(prepared)}
    return jax.device_put({**trees.select(variables, lambda path: path[1:-1] not in modules), **prepared})
