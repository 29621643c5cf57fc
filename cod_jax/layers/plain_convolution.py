"""Convolution as its definition states it, and the slices that the faster forms are built from."""

import jax.numpy as jnp
from jax import Array, lax


def plain_convolve(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    padding = [(dilation * (size // 2),) * 2 for size in kernel.shape[:2]]
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        padding,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def shifted_copies(x: Array, axis: int, count: int, stride: int, dilation: int) -> Array:
    """What each of `count` kernel taps along `axis` sees, side by side in the channels."""
    padding = [(dilation * (count // 2),) * 2 if index == axis else (0, 0) for index in range(x.ndim)]
    padded = jnp.pad(x, padding)
    starts = range(0, count * dilation, dilation)
    return jnp.concatenate([lax.slice_in_dim(padded, s, s + x.shape[axis], stride, axis) for s in starts], -1)
