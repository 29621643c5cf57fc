"""Dense layers as products of 8-bit integers, which a CPU with AVX-512 VNNI takes twice as fast as those of bfloat16.

Each token and each output channel has a scale of its own. With one for a whole tensor, DINOv2's few huge tokens would
leave the others almost no levels.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from jax.typing import ArrayLike

_LEAST_SPAN = 1e-20  # That of a row of zeros.


def quantise(kernel: ArrayLike, bias: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """An (out, in) kernel as int8, and a (3, out) array of each row's scale, the sum of its levels, and its bias.

    NumPy is done before XLA would have loaded a program for it.
    """
    levels = np.asarray(kernel).astype(np.float32)
    scale = np.maximum(np.maximum(levels.max(-1), -levels.min(-1)), _LEAST_SPAN) / 127
    levels /= scale[:, None]
    np.rint(levels, out=levels)
    return levels.astype(np.int8), np.stack([scale, levels.sum(-1), np.asarray(bias)])


@jax.jit  # A transformer's many layers of one shape are then traced once.
def dense(x: Array, levels: Array, rows: Array) -> Array:
    """Float32 (..., in) -> (..., out), given what `quantise` returned."""
    scale, level_sum, bias = rows
    low, high = jnp.minimum(x.min(-1, keepdims=True), 0), jnp.maximum(x.max(-1, keepdims=True), 0)
    step = jnp.maximum(high - low, _LEAST_SPAN) / 254  # One level is spare, so that zero can lie exactly on another.
    zero = jnp.ceil(-low / step)
    product = _inner.bind((x * (1 / step) + (zero + 0.5)).astype(jnp.uint8), levels)
    return (product.astype(jnp.float32) - zero * level_sum) * step * scale + bias


def _result(x: Any, kernel: Any) -> Any:
    return x.update(shape=(*x.shape[:-1], kernel.shape[0]), dtype=jnp.dtype(jnp.int32))


def _lower(context: Any, x: Any, kernel: Any) -> list[Any]:
    shape = context.avals_out[0].shape
    result = mlir.ir.RankedTensorType.get(shape, mlir.ir.IntegerType.get_signless(32))
    return [stablehlo.dot_general(result, x, kernel, stablehlo.DotDimensionNumbers.get([], [], [len(shape) - 1], [1]))]


# VNNI multiplies unsigned bytes by signed ones. `jnp.inner` would first widen both to int32, and be 20 times slower.
_inner = Primitive("uint8_int8_inner")
_inner.def_abstract_eval(_result)
mlir.register_lowering(_inner, _lower)
