"""What each backbone's spec promises, and that PVT and ConvNeXt train and export."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.seeded import seeded_variables
from cod_jax import trees
from cod_jax.backbones import BACKBONES, convnext_specs, pvt_specs
from cod_jax.backbones.convnext import ConvNeXt
from cod_jax.backbones.depthwise import convolve_depthwise
from cod_jax.backbones.pvt import PVTv2
from cod_jax.layers.target import tracing_for
from cod_jax.spec import find_spec
from cod_jax.training.initialization import describe
from me2f_jax.neck import is_pyramid
from tests.configs import tiny_me2f
from tests.plain_layers import assert_close, noise

SHRUNK = {
    "pvt_v2_b2": (pvt_specs, "B2", functools.partial(PVTv2, (1, 1, 1, 1), head_width=4)),
    "convnext_tiny": (convnext_specs, "TINY", functools.partial(ConvNeXt, (1, 1, 1, 1), 4)),
}


@pytest.mark.parametrize(
    ("name", "parameters"), [("pvt_v2_b4", 62_043_072), ("convnext_small", 49_453_152), ("convnext_base", 87_564_416)]
)
def test_the_larger_sizes_have_timms_parameters_and_their_strides(name, parameters):
    spec, images = BACKBONES.find(name), jax.ShapeDtypeStruct((1, 64, 96, 3), jnp.float32)
    with tracing_for("plain"):
        maps, shapes = jax.eval_shape(lambda x: spec.build().init_with_output(jax.random.key(0), x, False), images)
    assert [x.shape[1:3] for x in maps] == [(64 // stride, 96 // stride) for stride in spec.strides]
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == parameters


@pytest.mark.parametrize(
    ("strides", "as_they_are"),
    [((4, 8, 16, 32), True), ((2, 4, 8, 16, 32), True), ((4, 8, 8, 8), True), ((14,) * 4, False), ((8, 16, 32), False)],
)
def test_the_strides_decide_on_the_neck(strides, as_they_are):
    assert is_pyramid(strides) == as_they_are


@pytest.mark.parametrize("size", [3, 7])
def test_the_cpus_depthwise_convolution_and_its_gradients(size):
    x, kernel, grad = noise(2, 5, 9, 3), noise(size, size, 3, seed=1), noise(2, 5, 9, 3, seed=2)

    def run(platform):
        def with_gradients(x, kernel):
            y, pull_back = jax.vjp(convolve_depthwise, x, kernel)
            return y, *pull_back(grad)

        with tracing_for(platform):
            return jax.jit(with_gradients)(x, kernel)

    for found, expected in zip(run("cpu"), run("plain"), strict=True):
        assert_close(found, np.asarray(expected), 1e-5)


@pytest.fixture(params=SHRUNK)
def name(request, monkeypatch):
    module, attribute, network = SHRUNK[request.param]
    monkeypatch.setattr(module, attribute, dataclasses.replace(getattr(module, attribute), network=network))
    return request.param


def test_gradients_reach_every_parameter_in_bfloat16_under_remat(name):
    network, images = BACKBONES.find(name).build(remat=True), jnp.asarray(noise(2, 64, 40, 3), jnp.bfloat16)
    variables = seeded_variables(jax.eval_shape(lambda: network.init(jax.random.key(0), images, True)))

    def loss(variables):
        maps = network.apply(variables, images, True)
        assert {x.dtype.name for x in maps} == {"bfloat16"}
        return sum((x * noise(*x.shape)).sum() for x in maps)

    gradients = trees.flatten(jax.device_get(jax.jit(jax.grad(loss))(variables)))
    assert [key for key, value in gradients.items() if not (np.isfinite(value).all() and value.any())] == []


def test_me2fnet_takes_it_at_any_batch_size_with_a_depth_for_each_stage(name):
    config, spec = tiny_me2f({"model.backbone": name, "model.bgfm": False, "model.ppm": False}), find_spec("me2f")
    network, depth = spec.network(config, jnp.float32), spec.depth_for(config)
    shapes = describe(network, (37, 50, 3))[0]
    assert {depth(tuple(key.split("/"))) for key in trees.flatten(shapes["params"])} == {0, 1, 2, 3, 4, 5}
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), 37, 50, 3), jnp.uint8)
    with tracing_for("plain"):
        mask = jax.eval_shape(lambda variables, x: network.apply(variables, x, False).mask, shapes, images)
    assert mask.shape == images.shape[:3]
