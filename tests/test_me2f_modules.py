"""ME2FNet's modules, and the network that joins them, against NumPy statements of the paper's equations."""

import functools

import numpy as np
import pytest

from cod_jax import trees
from cod_jax.backbones.dinov2 import Linear
from cod_jax.training.initialization import describe
from me2f_jax.modules import BGFM, EEM, MSCA, PPM, RTEM, LocalChannelAttention
from me2f_jax.neck import Neck
from me2f_jax.network import ME2FNet
from tests.plain_layers import adaptive_mean, assert_close, cat, gap, noise, relu, resize, run, sigmoid, up

TABLE_2 = {
    "1": {"ppm"},
    "2": {"eem", "ppm"},
    "3": {"bgfm", "ppm"},
    "4": {"eem", "bgfm", "ppm"},
    "5": {"rtem", "eem", "bgfm"},
    "ours": {"rtem", "eem", "bgfm", "ppm"},
}
FEATURES = [noise(2, 10, 12, 3), noise(2, 5, 6, 5), noise(2, 3, 3, 6), noise(2, 2, 2, 7)]


def rtem(w, f, residual):
    main, *reduced = (layer.conv_bn(f) for layer in w["reduce"].split(5))
    branches = [reduced[0]]
    for i, k in ((2, 3), (3, 5), (4, 7)):
        row, column, dilated = (w[f"branch{i}_{part}"] for part in ("row", "column", "dilated"))
        assert [layer.params["kernel"].shape[:2] for layer in (row, column, dilated)] == [(1, k), (k, 1), (3, 3)]
        x = reduced[i - 1] + residual * branches[-1]
        branches.append(dilated.conv_bn(column.conv_bn(row.conv_bn(x)), dilation=k))
    return relu(w["join"].conv_bn(cat(*branches)) + main)


def local_channel_attention(w, x):
    return sigmoid(np.apply_along_axis(np.correlate, -1, gap(x), w.params["kernel"][:, 0], "same"))


def eem(w, features):
    reduced = [up(w[f"reduce{i + 2}"].conv_bn_relu(f), features[0]) for i, f in enumerate(features)]
    f_o = w["join"].conv_bn_relu(cat(*reduced))
    return w["edge"].conv(f_o * local_channel_attention(w["attention"], f_o))


def ppm(w, f5):
    x = w["reduce"].conv_bn_relu(f5)
    return w["join"].conv_bn_relu(
        cat(x, *(up(w[f"bins{b}"].conv_bn_relu(adaptive_mean(x, b)), x) for b in (1, 2, 3, 6)))
    )


def msca(w, x):
    local = w["local_expand"].conv_bn(w["local_squeeze"].conv_bn_relu(x))
    return sigmoid(local + w["global_expand"].conv_bn(w["global_squeeze"].conv_bn_relu(gap(x))))


def equation_4(f_l, f_h, f_e):
    s = f_l + up(f_h, f_l)
    return s if f_e is None else up(f_e, s) * s + s


def bgfm(w, f_l, f_h, f_e, f_p):
    m = msca(w["attention"], equation_4(f_l, f_h, f_e))
    mixed = w["mix"].conv_bn_relu(f_l * m + up(f_h, f_l) * (1 - m))
    return w["output"].conv_bn_relu(mixed if f_p is None else mixed + up(f_p, f_l))


def network_of(row):
    switches = {name: name in TABLE_2[row] for name in TABLE_2["ours"]}
    return ME2FNet("resnet_tiny", width=4, **switches)


@pytest.mark.parametrize("residual", [True, False], ids=["RTEM", "TEM"])
def test_rtem(residual):
    y, w = run(RTEM(4, residual), FEATURES[0], train=True)
    assert_close(y, rtem(w, FEATURES[0], residual))


@pytest.mark.parametrize(("channels", "taps"), [(16, 3), (64, 3), (128, 5), (256, 5)])
def test_local_channel_attention(channels, taps):
    x = noise(2, 2, 3, channels)
    y, w = run(LocalChannelAttention(), x)
    assert w.params["kernel"].size == taps
    assert_close(y, local_channel_attention(w, x))


def test_eem():
    y, w = run(EEM(4), FEATURES, train=True)
    assert_close(y, eem(w, FEATURES))


def test_ppm_with_overlapping_bins():
    x = noise(3, 13, 13, 6) + noise(3, 1, 1, 6)
    y, w = run(PPM(4), x, train=True)
    assert_close(y, ppm(w, x))


def test_msca():
    x = noise(4, 3, 5, 8)
    y, w = run(MSCA(), x, train=True)
    assert w["local_squeeze"].params["kernel"].shape == (1, 1, 8, 2)
    assert_close(y, msca(w, x))


@pytest.mark.parametrize("guided", [True, False])
def test_bgfm(guided):
    priors = (noise(2, 10, 12, 1), noise(2, 2, 2, 8)) if guided else (None, None)
    inputs = noise(2, 5, 6, 8), noise(2, 3, 3, 8), *priors
    y, w = run(BGFM(), *inputs, train=False)
    assert_close(y, bgfm(w, *inputs))


@pytest.mark.parametrize("subpatch", [False, True])
def test_neck(subpatch):
    tokens, images = [noise(2, 2, 3, 5, seed=seed) for seed in range(3)], noise(2, 28, 42, 3)
    levels, w = run(Neck(width=4, zoom=4, subpatch=subpatch, dropout=0.5), tokens, images, train=False)
    f4 = w["all"].conv_bn_relu(cat(*tokens))
    fine = w["detail1"].conv_bn_relu(w["detail0"].conv_bn_relu(resize(images, (16, 24)), stride=2))
    coarse = w["detail2"].conv_bn_relu(fine, stride=2)
    f3 = coarse + up(w["lateral3"].conv_bn_relu(f4), coarse)
    f2 = fine + up(w["lateral2"].conv_bn_relu(f3), fine)
    if subpatch:
        cells = np.split(w["subpatch"].conv_bn(cat(tokens[0], f4)), 16, axis=-1)
        for cell, (row, column) in zip(cells, np.ndindex(4, 4), strict=True):
            f2[:, row::4, column::4] += cell
    assert_close(levels, [f2, f3, f4, w["last"].conv_bn_relu(tokens[2])])


def test_an_adapter_is_a_low_rank_change_of_the_kernel():
    x = noise(2, 3, 5)
    y, w = run(Linear(4, adapter_rank=2), x)
    assert_close(y, x @ (w.params["kernel"].T + w.params["adapter_down"] @ w.params["adapter_up"]) + w.params["bias"])


@pytest.mark.parametrize("row", ["2", "ours"])
def test_the_network_joins_its_modules_as_in_figure_1(row):
    images, used = np.zeros((2, 39, 48, 3), np.uint8), TABLE_2[row]
    found, w = run(network_of(row).clone(mask_bias=-0.5, mask_gain=2.0), images, train=False, features=FEATURES)
    edge, f_p = eem(w["eem"], FEATURES), ppm(w["ppm"], FEATURES[3])
    x, masks = rtem(w["rtem5"], FEATURES[3], "rtem" in used), []
    for i in (4, 3, 2):
        f_l = rtem(w[f"rtem{i}"], FEATURES[i - 2], "rtem" in used)
        if "bgfm" in used:
            x = bgfm(w[f"bgfm{i}"], f_l, x, sigmoid(edge), f_p)
        else:
            x = equation_4(f_l, x, sigmoid(edge)) + up(f_p, f_l)
        masks.append(w[f"head{i}"].conv(x))
    assert_close([*found.auxiliary, found.mask / 2 + 0.5, found.edge], [up(y, images)[..., 0] for y in (*masks, edge)])


@functools.cache
def parameter_shapes(row):
    params = describe(network_of(row), (32, 32, 3))[0]["params"]
    return {name: leaf.shape for name, leaf in trees.flatten(params).items()}


@pytest.mark.parametrize("row", TABLE_2)
def test_each_row_of_table_2_has_exactly_its_modules(row):
    # TEM has the parameters of RTEM, so those are in every row.
    modules = ("backbone", "rtem", "head", *TABLE_2[row])
    whole = parameter_shapes("ours")
    assert all(any(name.startswith(module) for name in whole) for module in modules)
    assert parameter_shapes(row) == {name: shape for name, shape in whole.items() if name.startswith(modules)}
