"""A CPU's bfloat16 forms equal the float32 ones on operands that need no rounding, in value and in gradient."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cod_jax import runtime, tuning
from cod_jax.layers import rounded
from cod_jax.layers.convolution import convolve
from cod_jax.layers.plain_convolution import plain_convolve
from cod_jax.layers.target import Rounding

pytestmark = pytest.mark.skipif(not tuning.has_bfloat16_products(), reason="The CPU has no bfloat16 products.")


def signs(*shape):
    """Sums of up to 256 of their products are exact in bfloat16."""
    return np.random.default_rng(shape).integers(-1, 2, shape).astype(np.float32)


def with_gradients(layer, *inputs):
    value, backward = jax.vjp(layer, *inputs)
    return value, backward(signs(*value.shape))


def assert_equals(layer, statement, *inputs):
    def both(*inputs):
        return with_gradients(layer, *inputs), with_gradients(statement, *inputs)

    jax.tree.map(np.testing.assert_array_equal, *runtime.jit(both, jnp.float32, Rounding.ALL)(*inputs))


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "dilation"),
    [
        ((7, 6), (1, 1, 9, 4), 2, 1),
        ((7, 6), (3, 3, 26, 33), 1, 1),
        ((7, 6), (3, 3, 3, 4), 2, 1),
        ((2, 4), (3, 3, 3, 4), 1, 5),
        ((9, 8), (3, 3, 3, 4), 2, 2),
        ((7, 6), (1, 5, 3, 4), 1, 1),
        ((6, 9), (7, 7, 1, 2), 2, 1),
    ],
)
def test_convolution(size, kernel, stride, dilation):
    ours, statement = (functools.partial(f, stride=stride, dilation=dilation) for f in (convolve, plain_convolve))
    assert_equals(ours, statement, signs(2, *size, kernel[2]), signs(*kernel))


def test_dense_layer():
    assert_equals(rounded.inner, jnp.inner, signs(2, 9, 24), signs(16, 24))
