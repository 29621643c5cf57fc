"""Convolution and its kernel's gradient by their definitions, and the slices that the faster forms are built from."""

import functools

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


def plain_kernel_gradient(x: Array, grad: Array, kh: int, kw: int, stride: int, dilation: int) -> Array:
    """As one matrix product, which is faster on a CPU than XLA's own convolution for it."""
    channels, features = x.shape[-1], grad.shape[-1]
    shifts = functools.partial(shifted_copies, stride=stride, dilation=dilation)
    columns = shifts(x, axis=2, count=kw)
    if stride == 1:
        # Sliding the input along columns and the gradient along rows copies kh + kw maps, not kh * kw.
        product = columns.reshape(-1, kw * channels).T @ shifts(grad, axis=1, count=kh).reshape(-1, kh * features)
        return product.reshape(kw, channels, kh, features)[:, :, ::-1].transpose(2, 0, 1, 3)
    patches = shifts(columns, axis=1, count=kh).reshape(-1, kh * kw * channels)
    return (patches.T @ grad.reshape(-1, features)).reshape(kh, kw, channels, features)
