"""A CPU's bfloat16 forms equal the float32 ones on operands that need no rounding, in value and in gradient."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import compilation_cache

from cod_jax import runtime, tuning
from cod_jax.layers import ConvNorm, channel_mean, join, rounded
from cod_jax.layers.convolution import convolve
from cod_jax.layers.modules import FOLDED
from cod_jax.layers.plain_convolution import plain_convolve
from cod_jax.layers.target import Rounding
from cod_jax.optim.optimizer import OptimizerSettings, make_optimizer
from cod_jax.sharding import data_mesh
from cod_jax.training.objective import Objective
from cod_jax.training.state import TrainState
from cod_jax.training.step import make_train_step
from tests.plain_layers import assert_close, noise, variables_for
from tests.small_model import Small

pytestmark = pytest.mark.skipif(not tuning.has_bfloat16_products(), reason="The CPU has no bfloat16 products.")


@pytest.fixture(autouse=True)
def saved_programs(monkeypatch):
    """The names of those that JAX tried to save. Later tests get its setting back."""
    name, names = "jax_persistent_cache_min_compile_time_secs", []
    before = getattr(jax.config, name)
    jax.config.update(name, 0)
    monkeypatch.setattr(compilation_cache, "put_executable_and_time", lambda key, name, *_: names.append(name))
    yield names
    jax.config.update(name, before)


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
        ((31, 6), (3, 3, 3, 4), 2, 1),  # Strips of two rows.
        ((2, 4), (3, 3, 3, 4), 1, 5),
        ((32, 7), (3, 3, 3, 4), 2, 2),
        ((7, 6), (1, 5, 3, 4), 1, 1),
        ((6, 9), (7, 7, 1, 2), 2, 1),
        ((6, 9), (7, 7, 2, 1), 1, 1),
    ],
)
def test_convolution(size, kernel, stride, dilation):
    ours, statement = (functools.partial(f, stride=stride, dilation=dilation) for f in (convolve, plain_convolve))
    assert_equals(ours, statement, signs(2, *size, kernel[2]), signs(*kernel))


def test_dense_layer():
    assert_equals(rounded.inner, jnp.inner, signs(2, 9, 24), signs(16, 24))


def test_join_and_channel_mean():
    def statement(*maps):
        return jnp.concatenate(maps, -1).mean(-1, keepdims=True)

    assert_equals(lambda *maps: channel_mean(join(*maps)), statement, signs(2, 3, 4, 5), signs(2, 3, 4, 3))


def test_bias_and_relu_within_the_convolution():
    def ours(x, kernel, bias):
        return rounded.convolve_and_add(x, kernel, bias, 2, 1, True).astype(jnp.float32)

    def statement(x, kernel, bias):
        return jax.nn.relu(plain_convolve(x, kernel, 2, 1) + bias)

    x, *weights = signs(2, 7, 6, 5), signs(3, 3, 5, 4), signs(4)
    assert_equals(ours, statement, x, *weights)
    each = jax.vmap(lambda x: ours(x[None], *weights)[0])
    np.testing.assert_array_equal(runtime.jit(each, jnp.float32, Rounding.ALL)(x), statement(x, *weights))


@pytest.mark.parametrize("train", [True, False])
def test_batch_norm_is_within_bfloat16s_rounding(train):
    module, x = ConvNorm(8, 3, relu=False), noise(2, 6, 10, 5)
    variables = variables_for(module, x, train=train)

    def results(params, x):
        def apply(params, x):
            return module.apply(variables | {"params": params}, x, train, mutable=["batch_stats"])

        y, backward, statistics = jax.vjp(apply, params, x, has_aux=True)
        return y, backward(noise(*y.shape)), statistics

    exact, found = (runtime.jit(results, jnp.float32, r)(variables["params"], x) for r in (Rounding.NONE, Rounding.ALL))
    assert_close(found, exact, 0.02)
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(found))
    assert not np.array_equal(found[0], exact[0])


def test_folded_kernels_are_stored_rounded():
    module, x = ConvNorm(8, 3), noise(2, 6, 10, 5)
    variables = variables_for(module, x, train=False)
    apply = functools.partial(module.apply, x=x, train=False)
    expected, folded = runtime.jit(lambda: apply(variables, mutable=[FOLDED]), jnp.float32, Rounding.ALL)()
    assert folded[FOLDED]["weights"][0].dtype == jnp.bfloat16
    np.testing.assert_array_equal(runtime.jit(apply, jnp.float32, Rounding.ALL)(folded), expected)


def test_a_step_resumes_exactly_and_is_never_cached(saved_programs):
    network, pixels = Small(width=8, dropout=0.0), np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    batch = {"image": pixels, "mask": pixels[..., 0], "edge": pixels[..., 1]}
    variables = variables_for(network, pixels, train=False)
    objective = Objective(network, lambda found, _: found.mask.var((1, 2)), lambda _: 0, rounding=Rounding.ALL)
    optimizer = make_optimizer(OptimizerSettings(), 2, variables["params"], objective.depth)
    step = make_train_step(objective, optimizer, data_mesh(jax.devices()[:1]), microbatches=2)
    state, _ = step(TrainState.create(variables, optimizer), {}, batch)
    assert "jit_train_step" not in saved_programs
    trained, saved = jax.tree.map(np.copy, state.to_host())
    resumed = TrainState.create(trained, optimizer, step=1, saved=saved)
    jax.tree.map(np.testing.assert_array_equal, step(state, {}, batch), step(resumed, {}, batch))


def test_only_large_networks_on_one_device_round_their_convolutions(monkeypatch):
    small, large = ([jax.ShapeDtypeStruct((3, 3, width, width), np.float32)] for width in (200, 500))
    assert runtime.rounding("auto", large) == Rounding.DENSE
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    assert runtime.rounding("float32", large) == Rounding.NONE
    assert runtime.rounding("auto", large) == runtime.rounding("auto", small, (448, 448, 3)) == Rounding.ALL
    assert runtime.rounding("auto", small) == runtime.rounding("auto", small, (96, 96, 3)) == Rounding.DENSE
    monkeypatch.setattr(tuning, "has_bfloat16_products", lambda: False)
    assert runtime.rounding("auto", large) == Rounding.NONE
