"""Convolution with PyTorch's symmetric padding, in the form that is fastest on each platform."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cod_jax.layers.target import target

TENSOR_CORE_CHANNELS = 8


def convolve(x: Array, kernel: Array, stride: int = 1, dilation: int = 1) -> Array:
    """(N, H, W, C) with an odd-sized (kh, kw, C, F) kernel -> (N, ceil(H / stride), ceil(W / stride), F)."""
    if target() == "plain":
        return _convolve(x, kernel, stride, dilation)
    if kernel.shape[:2] == (1, 1) and (target() == "cpu" or x.shape[1:3] == (1, 1) or kernel.shape[-1] == 1):
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    if kernel.shape[2:] == (2, 1) and stride == dilation == 1:
        return _convolve_rows(x, kernel)
    if target() == "cpu":
        return _convolve_cpu(x, kernel, stride, dilation)
    if target() == "gpu" and x.shape[-1] < TENSOR_CORE_CHANNELS:
        extra = (0, TENSOR_CORE_CHANNELS - x.shape[-1])
        x = jnp.pad(x, [(0, 0), (0, 0), (0, 0), extra])
        kernel = jnp.pad(kernel, [(0, 0), (0, 0), extra, (0, 0)])
    return _convolve(x, kernel, stride, dilation)


def _convolve(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    padding = [(dilation * (size // 2),) * 2 for size in kernel.shape[:2]]
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        padding,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )


def _convolve_rows(x: Array, kernel: Array) -> Array:
    """Two channels to one leave the vector units idle. With whole rows as channels, it is a banded product."""
    n, height, width, channels = x.shape
    kh, kw = kernel.shape[:2]
    offsets = lax.broadcasted_iota(jnp.int32, (width, width), 0) - np.arange(width) + kw // 2
    bands = jnp.einsum("ijc,jvw->ivcw", kernel[..., 0], jax.nn.one_hot(offsets, kw, dtype=x.dtype, axis=0))
    rows = _shifted_copies(x.reshape(n, height, width * channels), axis=1, count=kh, stride=1, dilation=1)
    return (rows @ bands.reshape(-1, width))[..., None]


_convolve_cpu = jax.custom_vjp(_convolve, nondiff_argnums=(2, 3))


def _forward(x: Array, kernel: Array, stride: int, dilation: int) -> tuple[Array, tuple[Array, Array]]:
    return _convolve(x, kernel, stride, dilation), (x, kernel)


def _backward(stride: int, dilation: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """XLA's CPU kernel gradient runs at a third of the speed of a matrix product, so this makes it one."""
    x, kernel = saved
    kh, kw, channels, features = kernel.shape
    (grad_x,) = jax.linear_transpose(lambda x: _convolve(x, kernel, stride, dilation), x)(grad)
    shifts = functools.partial(_shifted_copies, dilation=dilation)
    if stride == 1:
        # Sliding the input along columns and the gradient along rows copies kh + kw maps, not kh * kw.
        inputs = shifts(x, axis=2, count=kw, stride=1).reshape(-1, kw * channels)
        grads = shifts(grad, axis=1, count=kh, stride=1).reshape(-1, kh * features)
        grad_kernel = (inputs.T @ grads).reshape(kw, channels, kh, features)[:, :, ::-1].transpose(2, 0, 1, 3)
    else:
        patches = shifts(shifts(x, axis=2, count=kw, stride=stride), axis=1, count=kh, stride=stride)
        grad_kernel = (patches.reshape(-1, kh * kw * channels).T @ grad.reshape(-1, features)).reshape(kernel.shape)
    return grad_x, grad_kernel


def _shifted_copies(x: Array, axis: int, count: int, stride: int, dilation: int) -> Array:
    """What each of `count` kernel taps along `axis` sees, side by side in the channels."""
    padding = [(dilation * (count // 2),) * 2 if index == axis else (0, 0) for index in range(x.ndim)]
    padded = jnp.pad(x, padding)
    starts = range(0, count * dilation, dilation)
    return jnp.concatenate([lax.slice_in_dim(padded, s, s + x.shape[axis], stride, axis) for s in starts], -1)


_convolve_cpu.defvjp(_forward, _backward)
