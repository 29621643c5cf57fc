"""A transformer's forms for a CPU with bfloat16 and int8 products stay close to the float32 ones."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cod_jax import runtime
from cod_jax.backbones.dinov2 import Block
from cod_jax.inference.folding import fold
from cod_jax.layers import int8
from cod_jax.layers.attention import multi_head_attention
from cod_jax.layers.target import Rounding
from cod_jax.sharding import batch_sharding, data_mesh


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_int8_keeps_small_tokens_and_channels_beside_huge_ones():
    x, kernel, bias = noise(2, 3, 64), noise(5, 64, seed=1), np.zeros(5, np.float32)
    x[0, 0] *= 1000
    x[0, 1], x[0, 2], x[1, 0] = np.abs(x[0, 1]) + 1, -np.abs(x[0, 2]) - 1, 0
    kernel[0] *= 1000
    kernel[1] = 0
    found = jax.jit(int8.dense)(x, *int8.quantise(kernel, bias))
    typical = np.linalg.norm(x, axis=-1, keepdims=True) * np.linalg.norm(kernel, axis=-1) / 8
    assert (np.abs(found - x @ kernel.T) <= 0.03 * typical).all()


def test_xla_multiplies_the_bytes_without_widening_them():
    weights = int8.quantise(noise(256, 256), noise(256))
    program = jax.jit(int8.dense).lower(noise(256, 256), *weights).compile().as_text()
    assert " dot(" in program
    assert not any("s32[256,256]" in line and " convert(" in line for line in program.splitlines())


def test_attention_by_head_on_several_devices_is_unhurt_by_what_keys_share():
    inputs = noise(4, 6, 24), noise(4, 5, 24, seed=1) + 300, noise(4, 5, 24, seed=2)

    def with_gradients(*inputs):
        result, pull_back = jax.vjp(functools.partial(multi_head_attention, heads=3), *inputs)
        return result, *pull_back(result)

    placed = jax.device_put(inputs, batch_sharding(data_mesh()))
    found, expected = (runtime.jit(with_gradients, jnp.float32, r)(*placed) for r in (Rounding.DENSE, Rounding.NONE))
    assert all(0 < error(one, other) < 0.02 for one, other in zip(found, expected, strict=True))


class OneBlock(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        x = images[:, 0] / 128 - 1
        return Block(2, 4, jnp.float32)(x) - x


@pytest.mark.parametrize(("quantised", "stored", "limit"), [(False, jnp.bfloat16, 0.01), (True, jnp.int8, 0.03)])
def test_a_folded_block_keeps_its_adapters(quantised, stored, limit):
    network, images = OneBlock(), np.random.default_rng(0).integers(0, 256, (2, 1, 7, 32), np.uint8)
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), images, False))
    variables = jax.tree.map(lambda x: noise(*x.shape, seed=x.size) / 4, shapes)
    folded = fold(network, variables, images.shape[1:], Rounding.DENSE, quantised=quantised)
    assert folded["folded"]["Block_0"]["fc1"]["weights"][0].dtype == stored
    apply = functools.partial(network.apply, train=False)
    found = runtime.jit(apply, jnp.float32, Rounding.DENSE)(folded, images)
    assert error(found, jax.jit(apply)(variables, images)) < limit
