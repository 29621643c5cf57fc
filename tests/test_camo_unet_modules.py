"""CAMO-UNet's blocks, and the network that joins them, against NumPy statements of the paper's equations."""

import jax
import numpy as np
import pytest

from camo_unet_jax.attention import CBAM, ChannelAttention, SelfAttention, SpatialAttention
from camo_unet_jax.network import CamoUNet, DecoderStage, ResidualBlock
from camo_unet_jax.recipe import SPEC
from cod_jax.layers.modules import ATTENTION
from cod_jax.training.initialization import describe
from tests.plain_layers import assert_close, cat, gap, max_pool, noise, relu, run, sigmoid, softmax, up

X = noise(2, 5, 6, 8)


def residual(w, x, sequential=False):
    shortcut = w["projection"].conv(x) if "projection" in w.params else x
    if sequential:
        return w["second"].conv_bn_relu(w["first"].conv_bn_relu(x)) + shortcut
    w1, w2 = w["branches"].split(2)
    return w2.conv_bn_relu(x) + w1.conv_bn_relu(x) + shortcut


def decoder(w, x, skip):
    x = up(x, skip)
    x = w["projection"].conv(x) if "projection" in w.params else x
    return w["second"].conv_bn_relu(w["first"].conv_bn_relu(cat(x + skip, skip)))


def spatial(w, x):
    return x * sigmoid(w["conv"].conv(cat(x.mean(-1, keepdims=True), x.max(-1, keepdims=True))))


def channel(w, x, pooling="mean"):
    mean, largest = gap(x), x.max((1, 2), keepdims=True)
    inputs = {"mean": [mean], "shared": [mean, largest], "joined": [cat(mean, largest)]}[pooling]
    return x * sigmoid(sum(w["expand"].conv(relu(w["squeeze"].conv(pooled))) for pooled in inputs))


def self_attention(w, x):
    """The output, and each query's weights."""
    q, k, v = (w[name].conv(x).reshape(len(x), x.shape[1] * x.shape[2], -1) for name in ("query", "key", "value"))
    weights = softmax(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1]))
    return x + w["output"].conv((weights @ v).reshape(*x.shape[:3], -1)), weights


@pytest.mark.parametrize(("features", "sequential"), [(8, False), (4, False), (8, True)])
def test_residual_block(features, sequential):
    y, w = run(ResidualBlock(features, sequential), X, train=True)
    assert ("projection" in w.params) == (features != X.shape[-1])
    assert_close(y, residual(w, X, sequential))


def test_decoder_stage():
    x = noise(2, 2, 3, 16)
    y, w = run(DecoderStage(), x, X, train=True)
    assert_close(y, decoder(w, x, X))


def test_spatial_attention():
    y, w = run(SpatialAttention(), X)
    assert w["conv"].params["kernel"].shape == (7, 7, 2, 1)
    assert_close(y, spatial(w, X))


@pytest.mark.parametrize("pooling", ["mean", "shared", "joined"])
def test_channel_attention(pooling):
    y, w = run(ChannelAttention(pooling), X)
    assert_close(y, channel(w, X, pooling))


def test_cbam():
    y, w = run(CBAM(), X)
    assert_close(y, spatial(w["spatial"], channel(w["channel"], X, "shared")))


def test_self_attention_and_the_gate_that_it_offers_to_equation_3():
    y, w = run(SelfAttention(), X)
    expected, weights = self_attention(w, X)
    assert_close(y, expected)
    written = jax.jit(lambda params: SelfAttention().apply({"params": params}, X, mutable=[ATTENTION])[1])(w.params)
    assert_close(written[ATTENTION]["gate"].reshape(2, -1), weights.max(-1))


def test_the_network_joins_its_blocks_as_in_figure_8():
    images = np.random.default_rng(0).integers(0, 256, (2, 35, 48, 1), np.uint8)
    found, w = run(CamoUNet(width=4), images, train=False)
    x, skips = images / 255, []
    for depth in range(4):
        x = residual(w[f"encoder{depth}"]["residual"], w[f"encoder{depth}"]["conv"].conv_bn_relu(x))
        assert x.shape[-1] == 4 * 2**depth
        skips.append((channel if depth else spatial)(w[f"skip{depth}"], x))
        x = max_pool(x, 2)
    x = w["second4"].conv_bn_relu(w["first4"].conv_bn_relu(x))
    x, _ = self_attention(w["self_attention4"], channel(w["recalibration4"], x, "joined"))
    for depth in (3, 2, 1, 0):
        x = decoder(w[f"decoder{depth}"], x, skips[depth])
    assert_close(found.mask, w["head0"].conv(cat(x, images / 255))[..., 0])


def cbam(kind):
    return {f"skip{depth}/{kind}" for depth in range(4)}


CHANNEL = {"skip1", "skip2", "skip3", "recalibration4"}


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ({}, {"skip0", *CHANNEL, "self_attention4"}),
        ({"spatial_attention": False}, {*CHANNEL, "self_attention4"}),
        ({"channel_attention": False}, {"skip0", "self_attention4"}),
        ({"self_attention": False}, {"skip0", *CHANNEL}),
        ({"cbam": True}, {*cbam("channel"), *cbam("spatial"), "recalibration4", "self_attention4"}),
        ({"cbam": True, "spatial_attention": False}, {*cbam("channel"), "recalibration4", "self_attention4"}),
        ({"cbam": True, "channel_attention": False}, {*cbam("spatial"), "self_attention4"}),
    ],
)
def test_each_switch_builds_exactly_its_attention_blocks(switches, expected):
    shapes, blocks = describe(CamoUNet(width=4, **switches), (16, 16, 1))
    assert {"/".join(block) for block in blocks} == expected
    always = {
        "first4",
        "second4",
        "head0",
        *(f"{part}{depth}" for part in ("encoder", "decoder") for depth in range(4)),
    }
    assert set(shapes["params"]) == always | {block[0] for block in blocks}
    assert {SPEC.depth((name,)) for name in shapes["params"]} == {0, 1, 2, 3, 4}
