"""Convolution with PyTorch's symmetric padding, in the form that is fastest on each platform."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cod_jax.layers import rounded
from cod_jax.layers.cpu_convolution import convolve_on_cpu
from cod_jax.layers.plain_convolution import plain_convolve, shifted_copies
from cod_jax.layers.target import target

TENSOR_CORE_CHANNELS = 8


def convolve(x: Array, kernel: Array, stride: int = 1, dilation: int = 1) -> Array:
    """(N, H, W, C) with an odd-sized (kh, kw, C, F) kernel -> (N, ceil(H / stride), ceil(W / stride), F)."""
    if target().platform == "plain":
        return plain_convolve(x, kernel, stride, dilation)
    if is_rounded(x, kernel.shape):
        return rounded.convolve(x, kernel, stride, dilation).astype(x.dtype)
    if kernel.shape[:2] == (1, 1) and (target().platform == "cpu" or x.shape[1:3] == (1, 1) or kernel.shape[-1] == 1):
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    if kernel.shape[2:] == (2, 1) and stride == dilation == 1:
        return _convolve_rows(x, kernel)
    if target().platform == "cpu":
        return convolve_on_cpu(x, kernel, stride, dilation)
    return plain_convolve(aligned(x, 3), aligned(kernel, 2), stride, dilation)


def is_rounded(x: Array, kernel_shape: tuple[int, ...]) -> bool:
    """Whether this convolution takes a CPU's bfloat16 products. Heads and pooled maps are little work, and do not."""
    is_head = kernel_shape[:2] == (1, 1) and kernel_shape[-1] == 1
    return target().rounds_convolutions and not is_head and x.shape[1:3] != (1, 1)


def join(*maps: Array) -> Array:
    """The maps' channels side by side, as the input of a convolution."""
    return rounded.join(*maps) if target().rounds_convolutions else jnp.concatenate(maps, -1)


def aligned(x: Array, *axes: int) -> Array:
    """On a GPU, with zeros added along channel axes, up to a width that tensor cores take. Saved weights have none."""
    multiple = TENSOR_CORE_CHANNELS if target().platform == "gpu" else 1
    padding = [(0, 0)] * x.ndim
    for axis in axes:
        padding[axis] = (0, -x.shape[axis] % multiple)
    return jnp.pad(x, padding) if any(after for _, after in padding) else x


def _convolve_rows(x: Array, kernel: Array) -> Array:
    """Two channels to one leave the vector units idle. With whole rows as channels, it is a banded product."""
    n, height, width, channels = x.shape
    kh, kw = kernel.shape[:2]
    offsets = lax.broadcasted_iota(jnp.int32, (width, width), 0) - np.arange(width) + kw // 2
    bands = jnp.einsum("ijc,jvw->ivcw", kernel[..., 0], jax.nn.one_hot(offsets, kw, dtype=x.dtype, axis=0))
    rows = shifted_copies(x.reshape(n, height, width * channels), axis=1, count=kh, stride=1, dilation=1)
    return (rows @ bands.reshape(-1, width))[..., None]
