"""Depthwise convolution, in the form that is fastest on each platform."""

import itertools

import jax
import jax.numpy as jnp
from jax import Array, lax

from cod_jax.layers.target import target


def convolve_depthwise(x: Array, kernel: Array) -> Array:
    """(N, H, W, C) with an odd-sized (k, k, C) kernel -> (N, H, W, C). Each channel has a filter of its own."""
    if target().platform == "cpu":  # XLA's grouped convolution is many times slower there.
        return _by_taps(x.astype(jnp.float32), kernel.astype(jnp.float32)).astype(x.dtype)
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, kernel[:, :, None], (1, 1), padding, dimension_numbers=layout, feature_group_count=x.shape[-1]
    )


def _padded(x: Array, size: int) -> Array:
    return jnp.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])


@jax.custom_vjp
def _by_taps(x: Array, kernel: Array) -> Array:
    padded, (height, width) = _padded(x, len(kernel)), x.shape[1:3]
    taps = itertools.product(range(len(kernel)), repeat=2)
    first, *others = (padded[:, i : i + height, j : j + width] * kernel[i, j] for i, j in taps)
    return sum(others, first)


def _backward(inputs: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """One loop over the taps, where differentiating `_by_taps` would compile a reduction for each."""
    x, kernel = inputs
    size, padded = len(kernel), _padded(x, len(kernel))

    def of_tap(tap: Array) -> Array:
        return (lax.dynamic_slice(padded, (0, tap // size, tap % size, 0), x.shape) * grad).sum((0, 1, 2))

    return _by_taps(grad, kernel[::-1, ::-1]), lax.map(of_tap, jnp.arange(size**2)).reshape(kernel.shape)


_by_taps.defvjp(lambda x, kernel: (_by_taps(x, kernel), (x, kernel)), _backward)
