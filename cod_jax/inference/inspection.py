"""Looking into a network: its inner maps, and what it costs to run."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from cod_jax import runtime, trees
from cod_jax.layers import resize_logits
from cod_jax.layers.modules import ATTENTION
from cod_jax.layers.target import Rounding, tracing_for
from cod_jax.trees import Tree

Maps = dict[str, jax.Array]


def inspector(network: nn.Module, dtype: Any, rounded: Rounding) -> Callable[[Tree, Any], tuple[Maps, Maps]]:
    """A compiled function from variables and images to the logits and the spatial attention gates, each (N, H, W)."""

    def inspect(variables: Tree, images: jax.Array) -> tuple[Maps, Maps]:
        predictions, written = network.apply(variables, images, False, mutable=[ATTENTION])
        logits = {name: x for name in ("mask", "edge") if (x := getattr(predictions, name)) is not None}
        gates = {name.removesuffix("/gate"): x for name, x in trees.flatten(written.get(ATTENTION, {})).items()}
        size = images.shape[1:3]
        return logits, {n: resize_logits(x.mean(-1, keepdims=True), size) for n, x in gates.items() if x.shape[1] > 1}

    return runtime.jit(inspect, dtype, rounded)


def cost(network: nn.Module, variables: Tree, shape: tuple[int, ...]) -> dict[str, float]:
    """The number of parameters, and XLA's count of floating-point operations for one input of this shape."""

    def mask(variables: Tree, images: jax.Array) -> jax.Array:
        predictions: Any = network.apply(variables, images, False)
        return predictions.mask

    with tracing_for("plain"):
        traced = jax.jit(mask).trace(variables, jax.ShapeDtypeStruct((1, *shape), jnp.uint8))
    with jax.default_device(runtime.host_device()):
        lowered = traced.lower()
        flops = (lowered.cost_analysis() or lowered.compile().cost_analysis())["flops"]  # Only a CPU need not compile.
    return {"parameters": sum(leaf.size for leaf in jax.tree.leaves(variables["params"])), "flops": flops}
