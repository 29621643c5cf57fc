"""Each platform's form of a layer equals the plain form and a NumPy statement, in value and in gradient."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cod_jax import layers, runtime, trees
from cod_jax.backbones.parts import Linear
from cod_jax.backbones.resnet import Res2NetBlock
from cod_jax.layers import ConvNorm, attention, widening
from cod_jax.layers.attention import multi_head_attention
from cod_jax.layers.convolution import aligned, convolve
from cod_jax.layers.modules import FOLDED
from cod_jax.layers.target import Target, tracing_for
from cod_jax.runtime import compiler_options
from cod_jax.sharding import batch_sharding, data_mesh
from tests import plain_layers as plain
from tests.plain_layers import Weights, assert_close, noise, variables_for


def in_every_form(function, *inputs):
    """`function`'s results, after checking that every target gives the same."""

    def forms(*inputs):
        results = []
        for name in ("plain", "cpu", "gpu"):
            with tracing_for(name):
                results.append(function(*inputs))
        return results

    reference, *fast = jax.jit(forms)(*inputs)
    for result in fast:
        assert_close(result, reference)
    return reference


def check(layer, statement, *inputs):
    """The statement's gradient is its central difference along a random direction, in float64."""
    expected = statement(*inputs)
    cotangent = noise(*expected.shape, seed=1)

    def value_and_gradients(cotangent, *inputs):
        value, backward = jax.vjp(layer, *inputs)
        return value, backward(cotangent)

    value, gradients = in_every_form(value_and_gradients, cotangent, *inputs)
    assert_close(value, expected)
    for index, gradient in enumerate(gradients):
        direction = jax.tree.map(lambda x: noise(*x.shape, seed=2).astype(float), inputs[index])
        ahead, behind = (
            statement(*inputs[:index], _moved(inputs[index], direction, step), *inputs[index + 1 :])
            for step in (1e-7, -1e-7)
        )
        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
        assert slope == pytest.approx(np.vdot(ahead - behind, cotangent) / 2e-7, rel=1e-3, abs=1e-3)


def _moved(tree, direction, step):
    return jax.tree.map(lambda x, d: x + step * d, tree, direction)


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "dilation"),
    [
        ((7, 6), (1, 1, 3, 4), 1, 1),
        ((7, 6), (1, 1, 9, 1), 2, 1),
        ((1, 1), (1, 1, 3, 4), 1, 1),
        ((7, 6), (3, 3, 9, 4), 1, 1),
        ((7, 6), (3, 3, 3, 4), 2, 1),
        ((9, 4), (3, 3, 3, 4), 1, 5),
        ((9, 8), (3, 3, 3, 4), 2, 2),
        ((7, 6), (1, 5, 3, 4), 1, 1),
        ((7, 6), (5, 1, 3, 4), 1, 1),
        ((6, 9), (7, 7, 1, 2), 2, 1),
        ((6, 9), (7, 7, 2, 1), 1, 1),  # As a banded product.
        ((50, 48), (3, 3, 64, 65), 1, 1),  # Winograd, on a CPU.
        ((34, 35), (3, 3, 65, 64), 1, 3),
    ],
)
def test_convolution(size, kernel, stride, dilation):
    ours, statement = (functools.partial(f, stride=stride, dilation=dilation) for f in (convolve, plain.convolve))
    check(ours, statement, noise(2, *size, kernel[2]), noise(*kernel))


@pytest.mark.parametrize(("pool", "window"), [(layers.max_pool_2x2, 2), (layers.max_pool_3x3, 3)])
class TestMaxPool:
    @pytest.mark.parametrize("size", [(6, 7), (5, 4)])
    def test_equals_the_statement(self, pool, window, size):
        check(pool, lambda x: plain.max_pool(x, window), noise(2, *size, 3) - 1)

    def test_a_tie_has_one_winner(self, pool, window):
        x = np.ones((1, 6, 7, 2), np.float32)
        gradient = in_every_form(lambda x: jax.grad(lambda x: pool(x).sum())(x), x)
        assert gradient.sum() == plain.max_pool(x, window).size


@pytest.mark.parametrize(("size", "bins"), [((13, 13), 6), ((5, 2), 3)])
def test_adaptive_mean(size, bins):
    check(lambda x: layers.adaptive_mean(x, bins), lambda x: plain.adaptive_mean(x, bins), noise(2, *size, 3))


def test_box_mean():
    check(
        lambda x: layers.box_mean(x, 5), lambda x: plain.windows(x[..., None], (5, 5)).mean((3, 4, 5)), noise(2, 9, 4)
    )


def test_long_bfloat16_means_keep_their_value():
    def means(x):
        return layers.box_mean(x[..., 0], 31)[0, 20, 20], layers.global_mean(x), layers.adaptive_mean(x, 1)

    for mean in jax.jit(means)(np.ones((1, 40, 40, 1), jnp.bfloat16)):
        assert mean.item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("old", "new"), [((3, 5), (6, 20)), ((1, 2), (5, 6)), ((4, 9), (7, 4)), ((8, 3), (2, 3))])
def test_resize(old, new):
    check(lambda x: layers.resize(x, new), lambda x: plain.resize(x, new), noise(2, *old, 3))


def test_resize_logits():
    check(lambda x: layers.resize_logits(x, (12, 7)), lambda x: plain.resize(x, (12, 7))[..., 0], noise(2, 3, 5, 1))


@pytest.mark.parametrize("keys", [6, 3, 12])
def test_attention(keys):
    def statement(*inputs):
        heads = zip(*(np.split(x.astype(float), 3, -1) for x in inputs), strict=True)
        return plain.cat(*(plain.softmax(q @ k.swapaxes(1, 2) / np.sqrt(4)) @ v for q, k, v in heads))

    inputs = noise(2, 6, 12, seed=3), noise(2, keys, 12, seed=4), noise(2, keys, 12, seed=5)
    check(functools.partial(multi_head_attention, heads=3), statement, *inputs)


@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (4, 3), (4, 6)])
def test_flash_attention_pads_only_for_its_gradient_and_masks_what_it_adds(queries, keys, monkeypatch):
    """XLA's attention, which takes the same arguments, stands in for cuDNN's."""
    lengths = set()

    def stand_in(query, key, value, **options):
        lengths.add((query.shape[:2], key.shape[1]))
        return jax.nn.dot_product_attention(*(x.astype(np.float32) for x in (query, key, value)), **options).astype(
            query.dtype
        )

    def results(chosen, gradients):
        def attend(*inputs):
            return multi_head_attention(*inputs, heads=2).astype(np.float32)

        with tracing_for(chosen):
            return jax.jit(jax.grad(lambda *x: (attend(*x) ** 2).sum(), (0, 1, 2)) if gradients else attend)(*inputs)

    monkeypatch.setattr(attention, "_cudnn_attention", stand_in)
    inputs = [noise(4, count, 16, seed=seed).astype(jnp.bfloat16) for seed, count in enumerate((queries, keys, keys))]
    inputs = jax.device_put(inputs, batch_sharding(data_mesh()))
    for gradients, extra in ((False, 0), (True, 1)):
        lengths.clear()
        found, expected = (jax.tree.leaves(results(chosen, gradients)) for chosen in (Target("gpu", 9.0), "plain"))
        for one, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(np.asarray(one, float), np.asarray(other, float), atol=0.08, rtol=0.05)
        assert ((1, queries + extra * queries % 2), keys + extra * keys % 2) in lengths


def check_module(module, statement, x, train):
    variables = variables_for(module, x, train=train)
    stats = variables["batch_stats"]
    check(
        lambda params, x: module.apply({**variables, "params": params}, x, train, mutable=["batch_stats"])[0],
        lambda params, x: statement(Weights(params, stats, train), x),
        variables["params"],
        x,
    )


@pytest.mark.parametrize("train", [False, True])
def test_conv_norm(train):
    check_module(ConvNorm(4, 3, stride=2), lambda w, x: w.conv_bn_relu(x, stride=2), noise(2, 7, 6, 3), train)


def test_conv_norm_without_relu_in_training():
    check_module(ConvNorm(8, 3, relu=False), lambda w, x: w.conv_bn(x), noise(2, 7, 6, 3), train=True)


class TestWideningConvolution:
    """Its input is far from centred, as after a ReLU."""

    module, x = ConvNorm(130, relu=False), noise(4, 8, 8, 5) + 2

    def test_equals_the_statement(self):
        with tracing_for("gpu"):
            assert widening.pays(aligned(self.x, -1), np.zeros((1, 1, 8, 136)), stride=1)
        check_module(self.module, lambda w, x: w.conv_bn(x), self.x, train=True)

    def test_keeps_to_float32s_results_in_bfloat16(self):
        variables, cotangent = variables_for(self.module, self.x, train=True), noise(4, 8, 8, 130, seed=1)

        def results(platform, dtype):
            def layer(params, x):
                return self.module.apply(variables | {"params": params}, x, True, mutable=["batch_stats"])

            def run(params, x):
                y, backward, written = jax.vjp(layer, params, x, has_aux=True)
                return y, written, backward(cotangent.astype(dtype))

            with tracing_for(platform):
                found = jax.jit(run)(variables["params"], self.x.astype(jnp.bfloat16).astype(dtype))
            return [np.asarray(leaf, float) for leaf in jax.tree.leaves(found)]

        for found, exact in zip(results("gpu", jnp.bfloat16), results("plain", np.float32), strict=True):
            assert np.linalg.norm(found - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize("module", [ConvNorm(8, 3), ConvNorm(128, relu=False)], ids=["two passes", "widening"])
def test_a_gpus_statistics_span_the_devices(module):
    x = noise(4, 8, 8, 8) + np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1)
    variables, cotangent = variables_for(module, x, train=True), noise(4, 8, 8, module.features, seed=1)

    def results(params, x):
        def layer(params, x):
            return module.apply(variables | {"params": params}, x, True, mutable=["batch_stats"])

        y, backward, written = jax.vjp(layer, params, x, has_aux=True)
        return y, written, backward(cotangent)

    in_every_form(results, variables["params"], jax.device_put(x, batch_sharding(data_mesh())))


def test_residual_relu():
    check(layers.residual_relu, lambda x, y: plain.relu(x + y), noise(2, 3, 4), noise(2, 3, 4, seed=3))


def test_running_statistics_move_as_in_pytorch_and_hold_no_padding():
    module, x = ConvNorm(6), noise(2, 2, 3, 5)
    variables = variables_for(module, x, train=True)
    new = in_every_form(lambda v: module.apply(v, x, True, mutable=["batch_stats"])[1]["batch_stats"], variables)
    old, y = variables["batch_stats"], plain.convolve(x, variables["params"]["kernel"])
    assert_close(new["mean"], 0.9 * old["mean"] + 0.1 * y.mean((0, 1, 2)))
    assert_close(new["var"], 0.9 * old["var"] + 0.1 * y.var((0, 1, 2), ddof=1))


def test_one_pooled_image_trains_on_the_running_statistics():
    x = noise(1, 1, 1, 5)
    y, weights = plain.run(ConvNorm(4, relu=False), x, train=True)
    assert_close(y, Weights(weights.params, weights.stats, train=False).conv_bn(x))


def res2net_block(w, x):
    """A block within a stage, whose input and output are alike."""
    *splits, last = np.split(w["conv1"].conv_bn_relu(x), 4, -1)
    y0 = w["split0"].conv_bn_relu(splits[0])
    y1 = w["split1"].conv_bn_relu(splits[1] + y0)
    y2 = w["split2"].conv_bn_relu(splits[2] + y1)
    return plain.relu(x + w["conv3"].conv_bn(plain.cat(y0, y1, y2, last)))


def test_padded_res2net_widths_in_training():
    with tracing_for("gpu"):
        assert aligned(jnp.zeros(3), 0).shape == (8,)
    check_module(Res2NetBlock(planes=8, stride=1), res2net_block, noise(2, 4, 3, 32), train=True)


def test_folded_and_padded_weights_need_no_others():
    module, x = Res2NetBlock(planes=8, stride=1), noise(2, 4, 3, 32)
    variables = variables_for(module, x, train=False)

    def from_folded(variables, x):
        folded = module.apply(variables, jnp.zeros_like(x), False, mutable=[FOLDED])[1]
        assert {name.split("/")[0] for name in trees.flatten(folded)} == {FOLDED}
        return module.apply(folded, x, False)

    assert_close(in_every_form(from_folded, variables, x), res2net_block(Weights.of(variables, train=False), x))


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_xla_knows_our_compiler_options(backend):
    """Every backend parses all options, so a CPU finds a name that an upgrade of JAX has dropped."""
    with tracing_for(backend):
        options = compiler_options()
    assert options
    assert jax.jit(jnp.negative, compiler_options=options)(1.0) == -1


@pytest.mark.parametrize("adapter_rank", [0, 2])
def test_a_dense_layers_rounded_products_keep_a_float32_sum_and_its_adapter(adapter_rank):
    module, x = Linear(5, adapter_rank), noise(3, 64)
    variables = jax.tree.map(lambda leaf: noise(*leaf.shape, seed=1), module.init(jax.random.key(0), x))
    weights = variables["params"]
    adapter = (weights["adapter_down"] @ weights["adapter_up"]).T if adapter_rank else np.zeros((5, 64))
    kernel = weights["kernel"] + adapter

    def rounded(kernel):
        return x.astype(jnp.bfloat16).astype(float) @ kernel.astype(jnp.bfloat16).astype(float).T + weights["bias"]

    folded = runtime.jit(lambda: module.apply(variables, x, mutable=[FOLDED])[1], np.float32, rounded=True)()
    # Until it is folded, the adapter stays apart, so that rounding cannot swallow its small steps in training.
    for given, expected in ((variables, rounded(weights["kernel"]) + x @ adapter.T), (folded, rounded(kernel))):
        assert_close(runtime.jit(module.apply, np.float32, rounded=True)(given, x), expected)
    assert_close(runtime.jit(module.apply, np.float32)(variables, x), x @ kernel.T + weights["bias"])
