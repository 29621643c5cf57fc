"""Convolution and its gradients in the forms that XLA runs fastest on a CPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cod_jax.layers.plain_convolution import plain_convolve, shifted_copies

# Winograd's F(4, 3) (Lavin and Gray, 2016): four outputs of a three-tap filter from six products, not twelve.
_INPUT_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT_TRANSFORM = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])

# Below these sizes the transforms cost more than the products that they save.
WINOGRAD_CHANNELS = 64
WINOGRAD_SIDE = 48


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve_on_cpu(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    is_large = min(kernel.shape[2:]) >= WINOGRAD_CHANNELS and min(x.shape[1:3]) >= WINOGRAD_SIDE
    if is_large and kernel.shape[0] == 3 and stride == dilation == 1 and x.dtype == jnp.float32:
        return _winograd(x, kernel)
    return plain_convolve(x, kernel, stride, dilation)


def _winograd(x: Array, kernel: Array) -> Array:
    """Along rows only. Two dimensions would save more products, and lose that in memory traffic."""
    _, height, width, channels = x.shape
    tiles = -(-height // 4)
    padded = jnp.pad(x, [(0, 0), (1, 4 * tiles + 3 - height), (0, 0), (0, 0)]).reshape(
        -1, tiles + 1, 4, width, channels
    )
    rows = [padded[:, i // 4 : i // 4 + tiles, i % 4] for i in range(6)]
    total: Array = jnp.zeros(())
    for inputs, taps, outputs in zip(_INPUT_TRANSFORM, _KERNEL_TRANSFORM, _OUTPUT_TRANSFORM.T, strict=True):
        mixed = functools.reduce(lax.add, (weight * row for weight, row in zip(inputs, rows, strict=True) if weight))
        mixed_kernel = functools.reduce(lax.add, (float(weight) * kernel[i : i + 1] for i, weight in enumerate(taps)))
        total += plain_convolve(mixed, mixed_kernel, 1, 1)[:, :, None] * outputs[:, None, None].astype(np.float32)
    return total.reshape(-1, 4 * tiles, width, kernel.shape[-1])[:, :height]


def _forward(x: Array, kernel: Array, stride: int, dilation: int) -> tuple[Array, tuple[Array, Array]]:
    return convolve_on_cpu(x, kernel, stride, dilation), (x, kernel)


def _backward(stride: int, dilation: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """XLA's CPU kernel gradient runs at a third of the speed of a matrix product, so this makes it one."""
    x, kernel = saved
    kh, kw, channels, features = kernel.shape
    shifts = functools.partial(shifted_copies, stride=stride, dilation=dilation)
    columns = shifts(x, axis=2, count=kw)
    if stride == 1:
        grad_x = convolve_on_cpu(grad, kernel[::-1, ::-1].swapaxes(2, 3), stride, dilation)
        # Sliding the input along columns and the gradient along rows copies kh + kw maps, not kh * kw.
        product = columns.reshape(-1, kw * channels).T @ shifts(grad, axis=1, count=kh).reshape(-1, kh * features)
        return grad_x, product.reshape(kw, channels, kh, features)[:, :, ::-1].transpose(2, 0, 1, 3)
    (grad_x,) = jax.linear_transpose(lambda x: plain_convolve(x, kernel, stride, dilation), x)(grad)
    patches = shifts(columns, axis=1, count=kh).reshape(-1, kh * kw * channels)
    return grad_x, (patches.T @ grad.reshape(-1, features)).reshape(kernel.shape)


convolve_on_cpu.defvjp(_forward, _backward)
