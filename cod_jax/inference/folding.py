"""Weights prepared once for inference: BatchNorm folded into kernels, which are padded and cast."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from cod_jax import runtime, trees
from cod_jax.inference.traces import kept
from cod_jax.layers import int8
from cod_jax.layers.modules import FOLDED
from cod_jax.layers.target import Rounding
from cod_jax.trees import Tree
from input_pipeline.parallel import thread_map


def fold(
    network: nn.Module,
    variables: Tree,
    image_shape: tuple[int, ...],
    rounded: int = Rounding.NONE,
    method: str | None = None,
    quantised: bool = False,
    settings: Any = None,
) -> Tree:
    """Variables on the device that give the same results as `variables` out of training, with less work.

    `rounded` is as for `runtime.jit`. `method` names one that takes only the images, in place of the whole network.
    With `quantised`, the dense layers that are rounded become int8. `settings` is as for `traces.kept`.
    """

    def prepare(variables: Tree) -> Tree:
        inputs = jnp.zeros((1, *image_shape), jnp.uint8), *([] if method else [False])
        return dict(network.apply(variables, *inputs, mutable=[FOLDED], method=method)[1])

    prepared = flatten_dict(runtime.jit(kept(prepare, settings), jnp.float32, rounded, only_weights=True)(variables))
    if quantised:
        dense = [path for path, (kernel, _) in prepared.items() if kernel.ndim == 2]
        prepared |= zip(dense, list(thread_map(lambda path: int8.quantise(*prepared[path]), dense)), strict=True)
    modules = {path[1:-1] for path in prepared}
    rest = trees.select(variables, lambda path: path[1:-1] not in modules)
    return jax.device_put(rest | unflatten_dict(prepared))
