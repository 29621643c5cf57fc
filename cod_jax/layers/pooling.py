"""Pooling. Means are summed in float32, as long bfloat16 sums lose most of their value."""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cod_jax.layers.resize import mix_axis
from cod_jax.layers.target import target


def box_mean(x: Array, size: int) -> Array:
    """The mean of each size x size window of an (N, H, W) map, counting the zero padding."""
    x = x.astype(jnp.float32)
    for axis in (1, 2):
        index = np.arange(x.shape[axis])
        x = mix_axis(x, axis, (np.abs(index[:, None] - index) <= size // 2) / size)
    return x


def adaptive_mean(x: Array, bins: int) -> Array:
    """(N, H, W, C) -> (N, bins, bins, C). Bin i of n pixels is floor(i n / bins) to ceil((i + 1) n / bins)."""
    pooled = x.astype(jnp.float32)
    for axis in (1, 2):
        n, i = x.shape[axis], np.arange(bins)[:, None]
        inside = (np.arange(n) >= i * n // bins) & (np.arange(n) < -(-(i + 1) * n // bins))
        pooled = mix_axis(pooled, axis, inside / inside.sum(1, keepdims=True))
    return pooled.astype(x.dtype)


def channel_mean(x: Array) -> Array:
    """(N, H, W, C) -> (N, H, W, 1)."""
    if target().rounds_convolutions:  # Such short sums are quicker as a product.
        return x @ jnp.full((x.shape[-1], 1), 1 / x.shape[-1], x.dtype)
    return x.mean(-1, keepdims=True, dtype=jnp.float32).astype(x.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def largest(x: Array, axis: int) -> Array:
    """The maximum along an axis, which is kept.

    `jnp.max` finds its winner again by equality. XLA may recompute `x` with other rounding, and then it gives NaN.
    """
    return x.max(axis, keepdims=True)


@largest.defjvp
def _largest_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (tangent,) = primals, tangents
    is_winner = jax.lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim) == x.argmax(axis, keepdims=True)
    return largest(x, axis), jnp.where(is_winner, tangent, 0).sum(axis, keepdims=True)


def max_pool_2x2(x: Array) -> Array:
    """Stride 2, no padding: an odd last row or column is dropped."""
    if target().platform == "plain":
        return nn.max_pool(x, window_shape=(2, 2), strides=(2, 2))
    return _max_pool(x, 2)


def max_pool_3x3(x: Array) -> Array:
    """Stride 2, padding 1."""
    if target().platform == "plain":
        # jax2onnx drops a pool's own padding.
        padded = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-jnp.inf)
        return nn.max_pool(padded, window_shape=(3, 3), strides=(2, 2))
    return _max_pool(x, 3)


def _windows(x: Array, size: int) -> list[Array]:
    """What each tap of a stride-2 window sees, in row-major order."""
    if size == 3:
        x = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-jnp.inf)
    rows, columns = x.shape[1] - size + 1, x.shape[2] - size + 1
    return [x[:, i : i + rows : 2, j : j + columns : 2] for i, j in itertools.product(range(size), repeat=2)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _max_pool(x: Array, size: int) -> Array:
    """XLA's own gradient is a scatter. Remembering each window's winner makes it one element-wise pass."""
    return functools.reduce(jnp.maximum, _windows(x, size))


def _forward(x: Array, size: int) -> tuple[Array, tuple[Array, Array]]:
    best, *others = _windows(x, size)
    winner = jnp.zeros(best.shape, jnp.int8)
    for tap, values in enumerate(others, 1):
        winner = jnp.where(values > best, tap, winner)
        best = jnp.maximum(best, values)
    return best, (winner, x[..., :0])


def _backward(size: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array]:
    winner, like = saved
    n, rows, columns, channels = grad.shape
    margin = size - 2
    winner, grad = (jnp.pad(a, [(0, 0), (0, margin), (0, margin), (0, 0)]) for a in (winner, grad))
    total = jnp.zeros((), grad.dtype)
    # Input row 2i + p is tap p + margin - 2a of window i + a, and likewise for columns.
    for a, b in itertools.product(range(margin + 1), repeat=2):
        row, column = np.arange(2)[:, None, None, None] + margin - 2 * a, np.arange(2)[:, None] + margin - 2 * b
        tap = np.where((row >= 0) & (column >= 0), row * size + column, -1).astype(np.int8)
        window = np.s_[:, a : a + rows, None, b : b + columns, None]
        total = total + jnp.where(winner[window] == tap, grad[window], 0)
    total = total.reshape(n, 2 * rows, 2 * columns, channels)
    fit = [(0, 0, 0), (0, like.shape[1] - 2 * rows, 0), (0, like.shape[2] - 2 * columns, 0), (0, 0, 0)]
    return (jax.lax.pad(total, jnp.zeros((), total.dtype), fit),)


_max_pool.defvjp(_forward, _backward)
