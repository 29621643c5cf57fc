"""Winograd's F(4, 3) (Lavin and Gray, 2016): four outputs of a three-tap filter from six products, not twelve.

It is applied to rows only. Two dimensions would save more products, and lose that in memory traffic.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cod_jax import tuning
from cod_jax.layers.plain_convolution import plain_convolve, plain_kernel_gradient

_INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT_TRANSFORM = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]).T

# Below these sizes the transforms cost more than the products that they save.
LEAST_CHANNELS = 64
LEAST_PIXELS = 48 * 48


def pays(x: Array, kernel: Array, stride: int, dilation: int) -> bool:
    """Whether this form applies, and is the faster one."""
    fills_tiles = -x.shape[1] % (4 * dilation) <= x.shape[1] / 4
    is_large = min(kernel.shape[2:]) >= LEAST_CHANNELS and math.prod(x.shape[:3]) >= LEAST_PIXELS
    applies = kernel.shape[:2] == (3, 3) and stride == 1 and x.dtype == jnp.float32
    return applies and is_large and fills_tiles and tuning.uses("winograd")


def convolve(x: Array, kernel: Array, dilation: int) -> Array:
    n, height, width, _ = x.shape
    features = kernel.shape[-1]
    total: Array = jnp.zeros(())
    kernels = _mixes(_KERNEL_TRANSFORM, jnp.split(kernel, 3))
    for rows, row_kernel, outputs in zip(_mixed_inputs(x, dilation), kernels, _OUTPUT_TRANSFORM, strict=True):
        product = plain_convolve(rows, row_kernel, 1, dilation).reshape(n, -1, 1, dilation, width, features)
        total += product * outputs[:, None, None, None].astype(np.float32)
    return total.reshape(n, -1, width, features)[:, :height]


def kernel_gradient(x: Array, grad: Array, dilation: int) -> Array:
    """The transpose of `convolve` in its kernel."""
    tiles = _tiles(grad, dilation, above=0, spare=0)
    grads = _mixes(_OUTPUT_TRANSFORM, [tiles[:, :, row] for row in range(4)])
    parts = [
        plain_kernel_gradient(rows, mixed.reshape(*rows.shape[:3], -1), kh=1, kw=3, stride=1, dilation=dilation)
        for rows, mixed in zip(_mixed_inputs(x, dilation), grads, strict=True)
    ]
    return jnp.concatenate(list(_mixes(_KERNEL_TRANSFORM.T, parts)))


def _tiles(x: Array, dilation: int, above: int, spare: int) -> Array:
    """(N, H, W, C) -> zero-padded (N, tiles + spare, 4, dilation, W, C). A tile is 4 rows, `dilation` apart."""
    n, height, width, channels = x.shape
    rows = (-(-height // (4 * dilation)) + spare) * 4 * dilation
    padded = jnp.pad(x, [(0, 0), (above, rows - above - height), (0, 0), (0, 0)])
    return padded.reshape(n, -1, 4, dilation, width, channels)


def _mixed_inputs(x: Array, dilation: int) -> Iterator[Array]:
    """Six maps, each with a quarter of the rows. A tile reads its own four rows and two of the next tile's."""
    tiles = _tiles(x, dilation, above=dilation, spare=1)
    rows = [tiles[:, :-1, row] for row in range(4)] + [tiles[:, 1:, row] for row in range(2)]
    return (mixed.reshape(x.shape[0], -1, *x.shape[2:]) for mixed in _mixes(_INPUT_TRANSFORM, rows))


def _mixes(matrix: np.ndarray, parts: Sequence[Array]) -> Iterator[Array]:
    """`matrix @ parts`, as sums that XLA fuses."""
    for weights in matrix.tolist():
        yield functools.reduce(lax.add, (weight * part for weight, part in zip(weights, parts, strict=True) if weight))
