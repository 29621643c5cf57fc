"""Convolution and BatchNorm as Flax modules."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cod_jax.layers import rounded, widening
from cod_jax.layers.batch_norm import batch_norm, gain_and_shift
from cod_jax.layers.convolution import aligned, convolve, is_rounded
from cod_jax.layers.initializers import kernel_init, parameter
from cod_jax.layers.target import kernel_order

MOMENTUM = 0.9
FOLDED = "folded"
ATTENTION = "attention"


def global_mean(x: Array) -> Array:
    """Global average pooling, summed in float32: (N, H, W, C) -> (N, 1, 1, C)."""
    return x.mean((1, 2), keepdims=True, dtype=jnp.float32).astype(x.dtype)


@jax.custom_jvp
def residual_relu(x: Array, y: Array) -> Array:
    """relu(x + y). Its gradient asks the result, which the next layer keeps anyway, and not the sum."""
    return jnp.maximum(x + y, 0)


@residual_relu.defjvp
def _residual_relu_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    result = residual_relu(*primals)  # XLA would rewrite `result > 0` as a test of the sum.
    return result, jnp.where(result != 0, tangents[0] + tangents[1], 0)


def record_attention(module: nn.Module, gate: Array) -> Array:
    """Marks `module` as an attention block, and offers its (N, H, W, C) gate to schedules and reports."""
    module.sow(ATTENTION, "gate", gate, reduce_fn=lambda _, new: new, init_fn=lambda: None)
    return gate


def folded(module: nn.Module, compute: Callable[[], tuple[Array, Array]]) -> tuple[Array, Array]:
    """A kernel and bias as inference needs them. `compute` runs once per loaded model, not once per batch."""
    if module.has_variable(FOLDED, "weights"):
        stored: tuple[Array, Array] = module.get_variable(FOLDED, "weights")
        return stored[0].transpose(np.argsort(kernel_order(stored[0].ndim))), stored[1]
    kernel, bias = compute()
    if module.is_mutable_collection(FOLDED) and not module.is_initializing():
        module.put_variable(FOLDED, "weights", (kernel.transpose(kernel_order(kernel.ndim)), bias))
    return kernel, bias


def _pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


class Conv(nn.Module):
    """A convolution with a bias. With the default 1x1 kernel on a pooled map, it is a dense layer.

    Several inputs count as concatenated, without the copy.
    """

    features: int
    kernel: int = 1
    use_bias: bool = True

    def __call__(self, x: Array, *more: Array) -> Array:
        ends = np.cumsum([part.shape[-1] for part in (x, *more)]).tolist()
        kernel, bias = self._weights(ends[-1], x.dtype)
        return sum(map(convolve, (x, *more), jnp.split(kernel, ends[:-1], axis=2)), bias)

    def gated(self, x: Array, gate: Array) -> Array:
        """A 1x1 convolution of `x * gate`, with an (N, 1, 1, C) gate. Gating the kernel saves a pass over `x`."""
        kernel, bias = self._weights(x.shape[-1], x.dtype)
        return jnp.einsum("nhwc,ncf->nhwf", x, gate[:, 0, 0, :, None] * kernel[0, 0]) + bias

    @nn.compact
    def _weights(self, channels: int, dtype: Any) -> tuple[Array, Array]:
        def weights() -> tuple[Array, Array]:
            kernel = parameter(self, "kernel", kernel_init, (*_pair(self.kernel), channels, self.features))
            bias = parameter(self, "bias", nn.initializers.zeros, (self.features,)) if self.use_bias else jnp.zeros(())
            return kernel.astype(dtype), bias.astype(dtype)

        return folded(self, weights)


class ConvNorm(nn.Module):
    """Convolution, BatchNorm and an optional ReLU. Out of training, BatchNorm is folded into the kernel."""

    features: int
    kernel: int | tuple[int, int] = 1
    stride: int = 1
    dilation: int = 1
    relu: bool = True

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        channels, x = x.shape[-1], aligned(x, -1)
        # One value per channel has no variance, so a pooled batch of one uses the running statistics.
        if not train or math.prod(x.shape[:3]) == 1:
            kernel, bias = folded(self, lambda: self._fold(channels, x))
            if is_rounded(x, kernel.shape):
                return rounded.convolve_and_add(x, kernel, bias, self.stride, self.dilation, self.relu).astype(x.dtype)
            y = convolve(x, kernel, self.stride, self.dilation) + bias
            return (nn.relu(y) if self.relu else y)[..., : self.features]
        kernel, scale, bias, mean, variance = self._weights(channels)
        kernel, scale, bias = aligned(kernel, 2, 3), aligned(scale, 0), aligned(bias, 0)
        if not self.relu and widening.pays(x, kernel, self.stride):
            results = widening.convolve_and_normalise(x, kernel, scale, bias)
        elif is_rounded(x, kernel.shape):
            y, *statistics = batch_norm(rounded.convolve(x, kernel, self.stride, self.dilation), scale, bias, self.relu)
            results = y.astype(x.dtype), statistics[0], statistics[1]
        else:
            y = convolve(x, kernel.astype(x.dtype), self.stride, self.dilation)
            results = batch_norm(y, scale, bias, self.relu)
        y, batch_mean, batch_variance = (result[..., : self.features] for result in results)
        if not self.is_initializing():
            count = math.prod(y.shape[:3])
            unbiased = batch_variance * (count / max(count - 1, 1))
            mean.value = MOMENTUM * mean.value + (1 - MOMENTUM) * batch_mean
            variance.value = MOMENTUM * variance.value + (1 - MOMENTUM) * unbiased
        return y

    def _weights(self, channels: int) -> tuple[Array, Array, Array, nn.Variable, nn.Variable]:
        shape = (self.features,)
        return (
            parameter(self, "kernel", kernel_init, (*_pair(self.kernel), channels, self.features)),
            parameter(self, "scale", nn.initializers.ones, shape),
            parameter(self, "bias", nn.initializers.zeros, shape),
            self.variable("batch_stats", "mean", jnp.zeros, shape),
            self.variable("batch_stats", "var", jnp.ones, shape),
        )

    def _fold(self, channels: int, x: Array) -> tuple[Array, Array]:
        kernel, scale, bias, mean, variance = self._weights(channels)
        gain, shift = gain_and_shift(mean.value, variance.value, scale, bias)
        dtype = jnp.bfloat16 if is_rounded(x, kernel.shape) else x.dtype
        return aligned(kernel * gain, 2, 3).astype(dtype), aligned(shift, 0).astype(x.dtype)
