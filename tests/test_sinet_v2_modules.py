"""SINet-V2 against a NumPy statement of the authors' layers, and against their parameter count."""

import jax
import numpy as np
import pytest

from cod_jax import UserError
from cod_jax.backbones import BACKBONES
from cod_jax.training.initialization import describe
from sinet_v2_jax.modules import align_corners
from sinet_v2_jax.network import SINetV2
from tests.plain_layers import assert_close, cat, noise, relu, resize, run, sigmoid, up


def corner_up(x, like):
    for axis in (1, 2):
        old = np.arange(x.shape[axis])
        new = np.linspace(0, old[-1], like.shape[axis])
        x = np.apply_along_axis(lambda line: np.interp(new, old, line), axis, x)  # noqa: B023
    return x


def tem(w, x):
    shortcut, plain, *others = (part.conv_bn(x) for part in w["reduce"].split(5))
    others = [
        w[f"dilated{k}"].conv_bn(w[f"column{k}"].conv_bn(w[f"row{k}"].conv_bn(branch)), dilation=k)
        for k, branch in zip((3, 5, 7), others, strict=True)
    ]
    return relu(w["join"].conv_bn(cat(plain, *others)) + shortcut)


def ncd(w, f3, f4, f5):
    def lift(name, x, like):
        return w[name].conv_bn(corner_up(x, like))

    g4 = lift("gate4", f5, f4) * f4
    g3 = lift("gate3", g4, f3) * lift("neighbour3", f4, f3) * f3
    middle = w["join4"].conv_bn(cat(g4, lift("carry5", f5, f4)))
    return w["head"].conv(w["output"].conv_bn(w["join3"].conv_bn(cat(g3, lift("carry4", middle, f3)))))


def reverse_stage(w, x, logits):
    guidance = 1 - sigmoid(logits)
    for i, groups in enumerate((1, x.shape[-1] // 8, x.shape[-1])):
        x = x + relu(w[f"gra{i}"]["conv"].conv(cat(*(cat(group, guidance) for group in np.split(x, groups, -1)))))
        guidance = guidance + w[f"gra{i}"]["score"].conv(x)
    return guidance + logits


def test_aligned_corners_keep_the_ends_of_a_ramp():
    ramp = np.array([0, 3], np.float32).reshape(1, 1, 2, 1)
    assert_close(align_corners(ramp, np.zeros((1, 2, 4, 1)))[0, ..., 0], np.array([[0, 1, 2, 3]] * 2))


def test_the_network_is_the_authors():
    images = (noise(2, 72, 88, 3) * 60 + 128).clip(0, 255).astype(np.uint8)
    found, w = run(SINetV2("resnet_tiny", width=16), images, train=False)
    spec, variables = (
        BACKBONES.find("resnet_tiny"),
        {"params": w["backbone"].params, "batch_stats": w["backbone"].stats},
    )
    maps = jax.jit(lambda v, x: spec.build().apply(v, spec.normalise(x, np.float32), False))(variables, images)
    levels = {i: tem(w[f"tem{i}"], x) for i, x in enumerate(maps[1:], start=3)}
    masks = [ncd(w["ncd"], *levels.values())]
    for i in (5, 4, 3):
        masks.append(reverse_stage(w[f"reverse{i}"], levels[i], up(masks[-1], levels[i])))
    assert_close([*found.auxiliary, found.mask], [resize(mask, (72, 88))[..., 0] for mask in masks])


def test_it_has_the_authors_parameter_count():
    """Added up from the layers in their code, less the backbone's ImageNet classifier, which it never calls."""
    shapes, _ = describe(SINetV2(), (352, 352, 3))
    assert sum(param.size for param in jax.tree.leaves(shapes["params"])) == 24_926_642


def test_a_width_that_makes_no_groups_is_refused():
    with pytest.raises(UserError, match="multiple of 8"):
        describe(SINetV2("resnet_tiny", width=12), (32, 32, 3))
