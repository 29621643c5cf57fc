"""Convolution and BatchNorm as Flax modules."""

import dataclasses
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cod_jax.layers.convolution import TENSOR_CORE_CHANNELS, convolve
from cod_jax.layers.initializers import kernel_init, parameter
from cod_jax.layers.target import kernel_order, target

MOMENTUM = 0.9
EPSILON = 1e-5
FOLDED = "folded"
ATTENTION = "attention"


def global_mean(x: Array) -> Array:
    """Global average pooling, summed in float32: (N, H, W, C) -> (N, 1, 1, C)."""
    return x.mean((1, 2), keepdims=True, dtype=jnp.float32).astype(x.dtype)


def record_attention(module: nn.Module, gate: Array) -> Array:
    """Marks `module` as an attention block, and offers its (N, H, W, C) gate to schedules and reports."""
    module.sow(ATTENTION, "gate", gate, reduce_fn=lambda _, new: new, init_fn=lambda: None)
    return gate


def folded(module: nn.Module, compute: Callable[[], tuple[Array, Array]]) -> tuple[Array, Array]:
    """A kernel and bias as inference needs them. `compute` runs once per loaded model, not once per batch."""
    order = kernel_order()
    if module.has_variable(FOLDED, "weights"):
        stored: tuple[Array, Array] = module.get_variable(FOLDED, "weights")
        return stored[0].transpose(np.argsort(order)), stored[1]
    kernel, bias = compute()
    if module.is_mutable_collection(FOLDED) and not module.is_initializing():
        module.put_variable(FOLDED, "weights", (kernel.transpose(order), bias))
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

    @nn.compact
    def __call__(self, x: Array, *more: Array) -> Array:
        ends = np.cumsum([part.shape[-1] for part in (x, *more)]).tolist()

        def weights() -> tuple[Array, Array]:
            kernel = parameter(self, "kernel", kernel_init, (*_pair(self.kernel), ends[-1], self.features))
            bias = parameter(self, "bias", nn.initializers.zeros, (self.features,)) if self.use_bias else jnp.zeros(())
            return kernel.astype(x.dtype), bias.astype(x.dtype)

        kernel, bias = folded(self, weights)
        return sum(map(convolve, (x, *more), jnp.split(kernel, ends[:-1], axis=2)), bias)


@dataclasses.dataclass(frozen=True)
class SplitPadding:
    """Says that a layer's input and output are splits of `width` channels, each zero-padded to `padded`.

    Tensor cores need aligned widths. The zeros are added at apply time, so the saved weights have none.
    """

    width: int
    inputs: int = 0
    outputs: int = 0

    @property
    def padded(self) -> int:
        multiple = TENSOR_CORE_CHANNELS if target().platform == "gpu" else 1
        return math.ceil(self.width / multiple) * multiple

    def pad(self, x: Array, axis: int, splits: int) -> Array:
        if not splits or self.padded == self.width:
            return x
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        padding = [(0, 0)] * (axis + 1) + [(0, self.padded - self.width)] + [(0, 0)] * len(after)
        return jnp.pad(x.reshape(*before, splits, self.width, *after), padding).reshape(*before, -1, *after)

    def trim(self, vector: Array) -> Array:
        return vector.reshape(self.outputs, -1)[:, : self.width].ravel() if self.outputs else vector


class ConvNorm(nn.Module):
    """Convolution, BatchNorm and an optional ReLU. Out of training, BatchNorm is folded into the kernel.

    Under `jax.jit` the statistics are over the global batch, however it is sharded.
    """

    features: int
    kernel: int | tuple[int, int] = 1
    stride: int = 1
    dilation: int = 1
    relu: bool = True
    padding: SplitPadding = SplitPadding(0)

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        # One value per channel has no variance, so a pooled batch of one uses the running statistics.
        if train and math.prod(x.shape[:3]) > 1:
            kernel, scale, bias, mean, variance = self._weights(x)
            y = convolve(x, kernel.astype(x.dtype), self.stride, self.dilation).astype(jnp.float32)
            batch_mean, batch_variance = _moments(y)
            count = math.prod(y.shape[:3])
            if not self.is_initializing():
                unbiased = batch_variance * (count / max(count - 1, 1))
                mean.value = MOMENTUM * mean.value + (1 - MOMENTUM) * self.padding.trim(batch_mean)
                variance.value = MOMENTUM * variance.value + (1 - MOMENTUM) * self.padding.trim(unbiased)
            gain = scale * jax.lax.rsqrt(batch_variance + EPSILON)
            y = (y * gain + (bias - batch_mean * gain)).astype(x.dtype)
        else:
            kernel, bias = folded(self, lambda: self._fold(x))
            y = convolve(x, kernel, self.stride, self.dilation) + bias
        return nn.relu(y) if self.relu else y

    def _pad_outputs(self, weights: Array) -> Array:
        return self.padding.pad(weights, weights.ndim - 1, self.padding.outputs)

    def _weights(self, x: Array) -> tuple[Array, Array, Array, nn.Variable, nn.Variable]:
        channels = self.padding.inputs * self.padding.width or x.shape[-1]
        shape = (self.features,)
        kernel = parameter(self, "kernel", kernel_init, (*_pair(self.kernel), channels, self.features))
        return (
            self._pad_outputs(self.padding.pad(kernel, 2, self.padding.inputs)),
            self._pad_outputs(parameter(self, "scale", nn.initializers.ones, shape)),
            self._pad_outputs(parameter(self, "bias", nn.initializers.zeros, shape)),
            self.variable("batch_stats", "mean", jnp.zeros, shape),
            self.variable("batch_stats", "var", jnp.ones, shape),
        )

    def _fold(self, x: Array) -> tuple[Array, Array]:
        kernel, scale, bias, mean, variance = self._weights(x)
        gain = scale * jax.lax.rsqrt(self._pad_outputs(variance.value) + EPSILON)
        return (kernel * gain).astype(x.dtype), (bias - self._pad_outputs(mean.value) * gain).astype(x.dtype)


def _moments(y: Array) -> tuple[Array, Array]:
    mean = y.mean((0, 1, 2))
    if y.shape[1:3] == (1, 1):  # Pooled values lie close together, where the one-pass form cancels badly.
        return mean, y.var((0, 1, 2))
    return mean, jnp.maximum(jnp.square(y).mean((0, 1, 2)) - jnp.square(mean), 0)
