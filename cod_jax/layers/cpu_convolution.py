"""Convolution and its gradients in the forms that XLA runs fastest on a CPU."""

import functools

import jax
from jax import Array

from cod_jax.layers import winograd
from cod_jax.layers.plain_convolution import plain_convolve, plain_kernel_gradient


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
    if winograd.pays(x, kernel, stride, dilation):
        return grad_x, winograd.kernel_gradient(x, grad, dilation)
    return grad_x, plain_kernel_gradient(x, grad, kernel.shape[0], kernel.shape[1], stride, dilation)


convolve_on_cpu.defvjp(_forward, _backward)
