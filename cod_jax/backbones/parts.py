"""The layers that DINOv2, PVT and ConvNeXt share. All keep float32 weights and compute in their input's dtype."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cod_jax.backbones.depthwise import convolve_depthwise
from cod_jax.backbones.spec import ADAPTER_PREFIX
from cod_jax.layers import int8, rounded
from cod_jax.layers.initializers import kernel_init, parameter, uniform
from cod_jax.layers.modules import FOLDED, folded
from cod_jax.layers.target import target

small = functools.partial(uniform, bound=0.035)
"""Starting values with a standard deviation of 0.02."""


class Linear(nn.Module):
    """A dense layer whose kernel is (out, in), as published, so that loading it copies nothing."""

    features: int
    adapter_rank: int = 0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if target().for_onnx:  # Any other product becomes an Einsum, which runtimes neither fuse nor quantise.
            kernel, bias = self._merged(x.shape[-1], x.dtype)
            return jnp.matmul(x, kernel.T) + bias
        is_folding = self.is_mutable_collection(FOLDED) and not self.is_initializing()
        if target().rounds_products and (is_folding or self.has_variable(FOLDED, "weights")):
            kernel, bias = folded(self, lambda: self._merged(x.shape[-1], jnp.bfloat16))
            return int8.dense(x, kernel, bias) if kernel.dtype == jnp.int8 else rounded.inner(x, kernel) + bias
        kernel, bias, *adapter = (weights.astype(x.dtype) for weights in self._weights(x.shape[-1]))
        y = (rounded.inner if target().rounds_products else jnp.inner)(x, kernel) + bias
        return y + x @ adapter[0] @ adapter[1] if adapter else y

    def _weights(self, inputs: int) -> list[Array]:
        weights = [
            parameter(self, "kernel", small, (self.features, inputs)),
            parameter(self, "bias", nn.initializers.zeros, (self.features,)),
        ]
        if self.adapter_rank:
            weights += [
                parameter(self, f"{ADAPTER_PREFIX}_down", small, (inputs, self.adapter_rank)),
                parameter(self, f"{ADAPTER_PREFIX}_up", nn.initializers.zeros, (self.adapter_rank, self.features)),
            ]
        return weights

    def _merged(self, inputs: int, dtype: jnp.dtype | type) -> tuple[Array, Array]:
        kernel, bias, *adapter = self._weights(inputs)
        return (kernel + (adapter[0] @ adapter[1]).T if adapter else kernel).astype(dtype), bias


class Depthwise(nn.Module):
    """A depthwise convolution with a bias, which keeps the map's size."""

    size: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = parameter(self, "kernel", kernel_init, (self.size, self.size, x.shape[-1]))
        bias = parameter(self, "bias", nn.initializers.zeros, x.shape[-1:])
        return convolve_depthwise(x, kernel.astype(x.dtype)) + bias.astype(x.dtype)


def patches(x: Array, size: int) -> Array:
    """(N, H, W, C) -> (N, H // size, W // size, size * size * C).

    A `Linear` on these is a convolution whose stride is its size, and like one it drops what is left over.
    """
    rows, columns, channels = x.shape[1] // size, x.shape[2] // size, x.shape[3]
    cells = x[:, : rows * size, : columns * size].reshape(-1, rows, size, columns, size * channels)
    return cells.swapaxes(2, 3).reshape(-1, rows, columns, size * size * channels)


def gelu(x: Array) -> Array:
    """Exact GELU. `jax.nn.gelu` goes through erfc, which is several times slower than erf."""
    if target().for_onnx:
        return jax.nn.gelu(x, approximate=False)
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)
