"""BatchNorm in training. Under `jax.jit` its statistics are over the global batch, however that is sharded."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cod_jax.layers.target import target
from cod_jax.sharding import split_over_devices

EPSILON = 1e-5

_PIXELS = (0, 1, 2)
_UNROLLED = 8

Normalised = tuple[Array, Array, Array]
"""The output, and each channel's mean and variance, which carry no gradient."""


def batch_norm(y: Array, scale: Array, bias: Array, relu: bool) -> Normalised:
    """Normalises an (N, H, W, C) map."""
    is_pooled = y.shape[1:3] == (1, 1)  # Such values lie close together, where the one-pass variance cancels badly.
    if (target().platform == "gpu" or target().rounds_convolutions) and not is_pooled:
        return _in_two_passes(y, scale, bias, relu)
    wide = y.astype(jnp.float32)
    mean = wide.mean(_PIXELS)
    variance = wide.var(_PIXELS) if is_pooled else _variance(mean, jnp.square(wide).mean(_PIXELS))
    output = _output(y, *gain_and_shift(mean, variance, scale, bias), relu)
    return output, *lax.stop_gradient((mean, variance))


def gain_and_shift(mean: Array, variance: Array, scale: Array, bias: Array) -> tuple[Array, Array]:
    """BatchNorm as y * gain + shift."""
    gain = scale * lax.rsqrt(variance + EPSILON)
    return gain, bias - mean * gain


def _variance(mean: Array, mean_square: Array) -> Array:
    return jnp.maximum(mean_square - jnp.square(mean), 0)


def _output(y: Array, gain: Array, shift: Array, relu: bool) -> Array:
    result = y.astype(jnp.float32) * gain + shift
    if target().platform != "cpu":  # On a CPU, XLA would store the rounded values, and take another pass for the ReLU.
        result = result.astype(y.dtype)
    return (jax.nn.relu(result) if relu else result).astype(y.dtype)


def _sums(*maps: Array) -> tuple[Array, ...]:
    """Each channel's sum in each float32 map, as one reduction on each device and one exchange between them."""

    add_up = functools.partial(
        lax.reduce, init_values=(np.float32(0),) * len(maps), computation=functools.partial(jax.tree.map, lax.add)
    )
    if target().platform == "cpu":
        # XLA's own loops can compute the maps as they go, but are quick only for sums short enough to unroll.
        shape = (math.gcd(math.prod(maps[0].shape[:3]), _UNROLLED), -1, maps[0].shape[-1])
        return tuple(part.sum(0) for part in add_up(tuple(x.reshape(shape) for x in maps), dimensions=(0,)))

    def local(*maps: Array) -> tuple[Array, ...]:
        return add_up(maps, dimensions=_PIXELS)

    return split_over_devices(local, *maps, summed=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def _in_two_passes(y: Array, scale: Array, bias: Array, relu: bool) -> Normalised:
    """Forward and backward, one pass sums and one writes. Autodiff takes more, and reads the output again."""
    return _forward(y, scale, bias, relu)[0]


def _forward(y: Array, scale: Array, bias: Array, relu: bool) -> tuple[Normalised, tuple[Array, ...]]:
    wide, count = y.astype(jnp.float32), math.prod(y.shape[:3])
    total, squares = _sums(wide, jnp.square(wide))
    mean = total / count
    variance = _variance(mean, squares / count)
    gain, shift = gain_and_shift(mean, variance, scale, bias)
    return (_output(y, gain, shift, relu), mean, variance), (y, mean, lax.rsqrt(variance + EPSILON), gain, shift)


def _backward(relu: bool, saved: tuple[Array, ...], grads: Normalised) -> tuple[Array, Array, Array]:
    y, *vectors = saved

    def terms(mean: Array, inverse_deviation: Array, gain: Array, shift: Array) -> tuple[Array, Array]:
        wide, grad = y.astype(jnp.float32), grads[0]
        if relu:  # Not as a comparison, whose result XLA would store.
            grad *= jnp.maximum(jnp.sign(wide * gain + shift), 0).astype(grad.dtype)
        return grad.astype(jnp.float32), (wide - mean) * inverse_deviation

    # Each pass computes the terms for itself. Seeing that they are the same, XLA would store them, in float32.
    grad, standard = terms(*lax.optimization_barrier(vectors))
    grad_bias, grad_scale = _sums(grad, grad * standard)
    vectors, grad_bias, grad_scale = lax.optimization_barrier((vectors, grad_bias, grad_scale))
    (grad, standard), gain = terms(*vectors), vectors[2]
    grad_y = gain * (grad - (grad_bias + standard * grad_scale) * (1 / math.prod(y.shape[:3])))
    return grad_y.astype(y.dtype), grad_scale, grad_bias


_in_two_passes.defvjp(_forward, _backward)
