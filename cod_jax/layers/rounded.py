"""Layers for a CPU that multiplies bfloat16. They and their gradients round each operand, and sum in float32."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cod_jax.layers import onednn

_LEAST_STRIPS = 16


def _rounded(x: Array) -> Array:
    return x.astype(jnp.bfloat16)


def _bits(x: Array) -> Array:
    """XLA moves bfloat16 values by way of float32, and integers as they are."""
    return lax.bitcast_convert_type(x, jnp.uint16)


def _values(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.bfloat16)


@jax.custom_vjp
def inner(x: Array, kernel: Array) -> Array:
    """A dense layer: float32 (..., C) and (F, C) -> float32 (..., F)."""
    return _inner_forward(x, kernel)[0]


def _inner_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = _rounded(x), _rounded(kernel)
    return jnp.inner(x, kernel, preferred_element_type=jnp.float32), (x, kernel)


def _inner_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    (x, kernel), grad = saved, _rounded(grad)
    product = functools.partial(jnp.dot, preferred_element_type=jnp.float32)
    # XLA would fold a plain transpose into the product, which it could then do only in float32.
    by_feature = _values(_bits(grad).reshape(-1, len(kernel)).T)
    return product(grad, kernel), product(by_feature, x.reshape(-1, x.shape[-1]))


inner.defvjp(_inner_forward, _inner_backward)


@jax.custom_jvp
def join(*maps: Array) -> Array:
    """The maps' channels side by side, rounded before they are copied."""
    return _values(jnp.concatenate([_bits(_rounded(x)) for x in maps], -1)).astype(maps[0].dtype)


join.defjvp(lambda maps, tangents: (join(*maps), jnp.concatenate(tangents, -1)))


def _window(kernel: Array, stride: int, dilation: int) -> tuple[list[tuple[int, int]], list[int], list[int]]:
    """Each axis's padding, stride and dilation."""
    return [(dilation * (size // 2),) * 2 for size in kernel.shape[:2]], [stride] * 2, [dilation] * 2


def convolve(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    """As `convolution.convolve`, with a bfloat16 result."""
    if kernel.shape[:2] == (1, 1):
        x, stride = x[:, ::stride, ::stride], 1
    return _convolve(_rounded(x), kernel, stride, dilation)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    return _forward(x, kernel, stride, dilation)[0]


def _forward(x: Array, kernel: Array, stride: int, dilation: int) -> tuple[Array, tuple[Array, Array]]:
    return onednn.convolve(x, _rounded(kernel), *_window(kernel, stride, dilation)), (x, kernel)


def _backward(stride: int, dilation: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    turned = kernel[::-1, ::-1]
    if stride == 1:
        grad_x = onednn.convolve(grad, _rounded(turned), *_window(kernel, 1, dilation), kernel_axes=(0, 1, 3, 2))
    else:
        grad_x = _convolve_finer(grad, turned.swapaxes(2, 3), stride, dilation)[:, : x.shape[1], : x.shape[2]]
    return grad_x, _kernel_gradient(x, grad, kernel, stride, dilation).astype(kernel.dtype)


_convolve.defvjp(_forward, _backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4, 5))
def convolve_and_add(x: Array, kernel: Array, bias: Array, stride: int, dilation: int, relu: bool) -> Array:
    """`convolve`, a bias and an optional ReLU. They are one pass, unless their gradient is wanted."""
    return onednn.convolve(_rounded(x), _rounded(kernel), *_window(kernel, stride, dilation), bias=bias, relu=relu)


def _in_steps(x: Array, kernel: Array, bias: Array, stride: int, dilation: int, relu: bool) -> tuple[Array, Any]:
    def steps(x: Array, kernel: Array, bias: Array) -> Array:
        y = convolve(x, kernel, stride, dilation) + bias
        return _rounded(jax.nn.relu(y) if relu else y)

    return jax.vjp(steps, x, kernel, bias)


convolve_and_add.defvjp(_in_steps, lambda stride, dilation, relu, backward, grad: backward(grad))


def _convolve_finer(x: Array, kernel: Array, factor: int, dilation: int) -> Array:
    """The convolution of `x` with zeros between its pixels. Each of a cell's factor^2 outputs has a small kernel."""
    picks, padding = [], []
    for size in kernel.shape[:2]:
        reach = dilation * (size // 2)
        padding.append((reach // factor, -(-reach // factor)))
        neighbour, phase, tap = np.ogrid[-padding[-1][0] : padding[-1][1] + 1, :factor, :size]
        picks.append((factor * neighbour + reach - phase == dilation * tap).astype(np.float32))
    phases = jnp.einsum("api,bqj,ijcf->abcpqf", *picks, kernel)
    cells = onednn.convolve(x, _rounded(phases.reshape(*phases.shape[:3], -1)), padding, [1, 1], [1, 1])
    n, rows, columns, _ = cells.shape
    fine = _bits(cells).reshape(n, rows, columns, factor, -1).swapaxes(2, 3)
    return _values(fine.reshape(n, factor * rows, factor * columns, -1))


def _kernel_gradient(x: Array, grad: Array, kernel: Array, stride: int, dilation: int) -> Array:
    """It is itself a convolution: of `x`, with `grad` for a kernel, and strips of the images for channels."""
    (n, height, width, features), channels = grad.shape, x.shape[-1]
    if kernel.shape[:2] == (1, 1):
        return onednn.transposed_product(x.reshape(-1, channels), grad.reshape(-1, features))[None, None]
    per_image = next((k for k in range(1, height) if height % k == 0 and n * k >= _LEAST_STRIPS), height)
    count, rows = n * per_image, height // per_image
    padding = _window(kernel, stride, dilation)[0]
    reach = stride * (rows - 1) + sum(padding[0]) + 1
    seen = stride * rows * np.arange(per_image)[:, None] + np.arange(reach)
    padded = jnp.pad(_bits(x), [(0, 0), *padding, (0, 0)])[:, :, : stride * (width - 1) + sum(padding[1]) + 1]
    strips = _values(padded[:, seen].reshape(count, -1).T)
    if dilation == 1:  # A row's taps are then neighbours, and take one pass over `grad` between them.
        strips, grad = strips.reshape(1, reach, -1, count), grad.reshape(count, rows, width, features)
        strides, dilations = [1, 1], [stride, stride * channels]
    else:
        strips, grad = strips.reshape(1, reach, -1, channels, count), grad.reshape(count, rows, width, 1, features)
        strides, dilations = [dilation, dilation, 1], [stride, stride, 1]
    axes = (*range(1, grad.ndim - 1), 0, grad.ndim - 1)
    taps = onednn.convolve(strips, grad, [(0, 0)] * len(strides), strides, dilations, jnp.float32, axes)
    return taps.reshape(kernel.shape)
