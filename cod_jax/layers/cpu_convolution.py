"""Convolution and its gradients in the forms that XLA runs fastest on a CPU."""

import functools

import jax
from jax import Array

from cod_jax.layers import winograd
from cod_jax.layers.plain_convolution import plain_convolve, shifted_copies


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve_on_cpu(x: Array, kernel: Array, stride: int, dilation: int) -> Array:
    if winograd.pays(x, kernel, stride, dilation):
        return winograd.convolve(x, kernel, dilation)
    return plain_convolve(x, kernel, stride, dilation)


def _forward(x: Array, kernel: Array, stride: int, dilation: int) -> tuple[Array, tuple[Array, Array]]:
    return convolve_on_cpu(x, kernel, stride, dilation), (x, kernel)


def _backward(stride: int, dilation: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    if stride == 1:
        grad_x = convolve_on_cpu(grad, kernel[::-1, ::-1].swapaxes(2, 3), stride, dilation)
    else:
        (grad_x,) = jax.linear_transpose(lambda x: plain_convolve(x, kernel, stride, dilation), x)(grad)
    kernel_gradient = functools.partial(_kernel_gradient, kw=kernel.shape[1], stride=stride, dilation=dilation)
    if winograd.pays(x, kernel, stride, dilation):
        return grad_x, winograd.kernel_gradient(x, grad, dilation, functools.partial(kernel_gradient, kh=1))
    return grad_x, kernel_gradient(x, grad, kh=kernel.shape[0])


def _kernel_gradient(x: Array, grad: Array, kh: int, kw: int, stride: int, dilation: int) -> Array:
    """As one matrix product, which is faster than XLA's own convolution for it."""
    channels, features = x.shape[-1], grad.shape[-1]
    shifts = functools.partial(shifted_copies, stride=stride, dilation=dilation)
    columns = shifts(x, axis=2, count=kw)
    if stride == 1:
        # Sliding the input along columns and the gradient along rows copies kh + kw maps, not kh * kw.
        product = columns.reshape(-1, kw * channels).T @ shifts(grad, axis=1, count=kh).reshape(-1, kh * features)
        return product.reshape(kw, channels, kh, features)[:, :, ::-1].transpose(2, 0, 1, 3)
    patches = shifts(columns, axis=1, count=kh).reshape(-1, kh * kw * channels)
    return (patches.T @ grad.reshape(-1, features)).reshape(kh, kw, channels, features)


convolve_on_cpu.defvjp(_forward, _backward)
