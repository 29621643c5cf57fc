"""A 1x1 convolution that widens its input, with BatchNorm in training, and no pass over the wide output for it.

The output is linear in the input, so its mean and variance follow from the narrow input's mean and covariance.
BatchNorm can then be folded into the kernel, as it is for inference.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from cod_jax.layers.batch_norm import Normalised, gain_and_shift
from cod_jax.layers.convolution import TENSOR_CORE_CHANNELS, convolve
from cod_jax.layers.target import target
from cod_jax.sharding import split_over_devices

LEAST_FEATURES = 128
LEAST_PIXELS_PER_CHANNEL = 8
"""In each image. With fewer, the products of the covariance cost more than the passes that they save."""

_EXACT = lax.Precision.HIGHEST


def pays(x: Array, kernel: Array, stride: int) -> bool:
    """Whether this form applies, and moves fewer bytes."""
    _, height, width, channels = x.shape
    widens = kernel.shape[:2] == (1, 1) and stride == 1 and kernel.shape[-1] >= max(2 * channels, LEAST_FEATURES)
    return widens and target().platform == "gpu" and height * width >= LEAST_PIXELS_PER_CHANNEL * channels


def convolve_and_normalise(x: Array, kernel: Array, scale: Array, bias: Array) -> Normalised:
    """What `batch_norm` gives for the convolution's output, with no ReLU."""
    centre, covariance = _moments(x)
    weights = kernel[0, 0]
    mean = (centre[:, None] * weights).sum(0)
    variance = jnp.maximum((jnp.matmul(covariance, weights, precision=_EXACT) * weights).sum(0), 0)
    gain, shift = gain_and_shift(mean, variance, scale, bias)
    y = _shifted(convolve(x, (kernel * gain).astype(x.dtype)), shift)
    return y, *lax.stop_gradient((mean, variance))


@jax.custom_vjp
def _shifted(y: Array, shift: Array) -> Array:
    """Added in `y`'s dtype, so that cuDNN does it within the convolution. The gradient is summed in float32."""
    return y + shift.astype(y.dtype)


_shifted.defvjp(
    lambda y, shift: (_shifted(y, shift), None), lambda _, grad: (grad, grad.sum((0, 1, 2), dtype=jnp.float32))
)


@jax.custom_vjp
def _moments(x: Array) -> tuple[Array, Array]:
    """The channels' float32 mean, (C,), and covariance, (C, C)."""
    count, channels = math.prod(x.shape[:3]), x.shape[-1]

    def local(x: Array) -> tuple[Array]:
        # As one product it would have a single small tile of output, and leave most of the GPU idle.
        per_image = max(1, math.gcd(x.shape[1] * x.shape[2], 4 * TENSOR_CORE_CHANNELS) // TENSOR_CORE_CHANNELS)
        strips = x.reshape(x.shape[0] * per_image, -1, channels)
        products = jnp.einsum("spc,spd->scd", strips, strips, preferred_element_type=jnp.float32).sum(0)
        return (jnp.concatenate([x.sum((0, 1, 2), dtype=jnp.float32)[None], products]),)

    means = split_over_devices(local, x, summed=True)[0] / count
    return means[0], means[1:] - jnp.outer(means[0], means[0])


def _moments_forward(x: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    centre, covariance = _moments(x)
    return (centre, covariance), (x, centre)


def _moments_backward(saved: tuple[Array, Array], grads: tuple[Array, Array]) -> tuple[Array]:
    (x, centre), (grad_centre, grad_covariance), count = saved, grads, math.prod(saved[0].shape[:3])
    mix = ((grad_covariance + grad_covariance.T) / count).astype(x.dtype)
    offset = grad_centre / count - (centre[:, None] * mix).sum(0)
    return (convolve(x, mix[None, None]) + offset.astype(x.dtype),)


_moments.defvjp(_moments_forward, _moments_backward)
