"""What every model must do, checked on each built-in one."""

import dataclasses
import functools
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cod_jax
from cod_jax import trees
from cod_jax.backbones import BACKBONES, BackboneSpec
from cod_jax.backbones.dinov2 import DINOv2
from cod_jax.backbones.resnet import Res2NetBlock, ResNet
from cod_jax.config import preprocessing_of, resolved
from cod_jax.inference.export import write_export
from cod_jax.inference.model import Model
from cod_jax.layers import ConvNorm
from cod_jax.layers.target import tracing_for
from cod_jax.optim.optimizer import OptimizerSettings, make_optimizer
from cod_jax.sharding import data_mesh
from cod_jax.spec import find_spec, from_fields
from cod_jax.storage.saved_model import SavedModel
from cod_jax.training.initialization import describe, random_variables
from cod_jax.training.objective import Objective
from cod_jax.training.state import TrainState
from cod_jax.training.step import make_train_step
from input_pipeline.edges import edge_map
from input_pipeline.synthetic import scene
from me2f_jax.network import ME2FNet
from tests.configs import TINY_DATA, tiny_me2f, tiny_unet
from tests.plain_layers import noise, variables_for

CONFIGS = {
    "me2f": lambda: tiny_me2f({"optimizer.schedule": "cyclic_cosine", "optimizer.attention_schedule": True}),
    "camo_unet": tiny_unet,
    "sinet_v2": lambda: cod_jax.load_config("sinet_v2", TINY_DATA | {"model.backbone": "fine", "model.width": 8}),
}


class Fine(nn.Module):
    """A backbone whose first map is fine enough for SINet-V2 to outline an object in 32 px."""

    @nn.compact
    def __call__(self, x, train):
        return [x := ConvNorm(8, 3, 2, name=f"stage{stage}")(x, train) for stage in (1, 2, 3)]


FINE = BackboneSpec(Fine, (2, 4, 8))


class Rig:
    def __init__(self, config, dtype=jnp.float32):
        self.config = config = resolved(config)
        spec = find_spec(config.model.name)
        self.shape = preprocessing_of(config).shape
        self.network = spec.network(config, dtype)
        depth = spec.depth_for(config)
        self.objective = Objective(self.network, lambda p, targets: spec.loss(p, targets, config), depth, dtype)
        self.shapes, blocks = describe(self.network, self.shape)
        settings = dataclasses.replace(from_fields(OptimizerSettings, config.optimizer), learning_rate=0.02)
        self.optimizer = make_optimizer(settings, 200, self.shapes["params"], depth, blocks)

    @functools.cached_property
    def variables(self):
        return random_variables(self.network, self.shape, 0)

    @functools.cached_property
    def batch(self):
        preprocessing, pairs = preprocessing_of(self.config), [scene(0, i) for i in range(self.config.batch_size)]
        masks = [preprocessing.mask(mask, image.shape) for image, mask in pairs]
        images = np.stack([preprocessing.image(image) for image, _ in pairs])
        return {"image": images, "mask": np.stack(masks), "edge": np.stack([edge_map(mask, 2) for mask in masks])}

    def state(self):
        return TrainState.create(self.variables, self.optimizer)

    @functools.cache  # noqa: B019
    def step(self, devices):
        return make_train_step(self.objective, self.optimizer, data_mesh(jax.devices()[:devices]))


@pytest.fixture(scope="module", params=CONFIGS)
def rig(request):
    with mock.patch.dict(BACKBONES.built_in, fine=f"{__name__}:FINE"):
        yield Rig(CONFIGS[request.param]())


# These tests compile a further step to check the layers and the trainer, which SINet-V2 shares with the other two.
on_both_papers = pytest.mark.parametrize("rig", ["me2f", "camo_unet"], indirect=True)


def assert_close_scalars(found, expected):
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-3), found, expected)


def gradients(state):
    """After one step, Adam's first moment is a tenth of the gradient."""
    return {name.partition("/mu/")[2]: value for name, value in state.to_host()[1].items() if "/mu/" in name}


@pytest.mark.parametrize("size", [(33, 47), (64, 17)])
def test_predictions_have_the_inputs_size(rig, size):
    images = jax.ShapeDtypeStruct((3, *size, rig.shape[-1]), jnp.uint8)
    predictions = jax.eval_shape(lambda variables, x: rig.network.apply(variables, x, False), rig.variables, images)
    assert {(leaf.shape, leaf.dtype.name) for leaf in jax.tree.leaves(predictions)} == {((3, *size), "float32")}


def test_gradients_reach_every_parameter(rig):
    state = rig.state()
    for _ in range(3):  # A narrow ReLU layer may be silent on its first step.
        state, _ = rig.step(1)(state, {}, rig.batch)
    found = gradients(jax.device_get(state))
    assert found.keys() == trees.flatten(rig.variables["params"]).keys()
    assert [name for name, gradient in found.items() if not gradient.any()] == []


def test_it_overfits_one_batch(rig):
    state = rig.state()
    for _ in range(100):
        state, scalars = rig.step(1)(state, {}, rig.batch)
    assert scalars["dice"] > 0.85


@on_both_papers
def test_bfloat16_training_follows_float32s(rig):
    narrow, curves = Rig(rig.config, jnp.bfloat16), {}
    for name, step in {"float32": rig.step(1), "bfloat16": narrow.step(1)}.items():
        state, curves[name] = rig.state(), []
        for _ in range(10):
            state, scalars = step(state, {}, rig.batch)
            curves[name].append(float(scalars["loss"]))
    exact, rounded = np.array(curves["float32"]), np.array(curves["bfloat16"])
    assert scalars["first_bad_step"] == -1 and rounded[-1] < 0.97 * rounded[0]
    assert not np.array_equal(rounded, exact)
    np.testing.assert_allclose(rounded, exact, rtol=0.025)
    assert {x.dtype.name for x in jax.tree.leaves(state.to_host()[0])} == {"float32"}


def test_the_logged_terms_add_up_to_the_loss(rig):
    scalars = jax.device_get(rig.step(1)(rig.state(), {}, rig.batch)[1])
    terms = {name.removeprefix("loss/"): value for name, value in scalars.items() if name.startswith("loss/")}
    expected = {
        "me2f": {"weighted_bce", "weighted_iou", "edge_dice"},
        "camo_unet": {"cross_entropy"},
        "sinet_v2": {"cross_entropy", "weighted_iou"},
    }
    assert set(terms) == expected[rig.config.model.name]
    assert sum(terms.values()) == pytest.approx(scalars["loss"], rel=1e-5)


@on_both_papers
def test_one_and_four_devices_take_the_same_step(rig):
    (one, one_scalars), (four, four_scalars) = jax.device_get([rig.step(n)(rig.state(), {}, rig.batch) for n in (1, 4)])
    assert_close_scalars(four_scalars, one_scalars)
    assert any(name.startswith("rate/attention") for name in one_scalars)
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5), one.batch_stats, four.batch_stats)
    assert not np.allclose(*(jax.tree.leaves(state.batch_stats)[0] for state in (one, rig.state())))
    first, second = (np.concatenate([g.ravel() for g in gradients(state).values()]) for state in (one, four))
    assert np.linalg.norm(first - second) < 1e-3 * np.linalg.norm(first)


def test_saving_and_loading_keep_the_predictions(rig, tmp_path):
    variables = rig.step(1)(rig.state(), {}, rig.batch)[0].to_host()[0]
    write_export(SavedModel("", rig.config, variables, None, {}), tmp_path)
    photo = scene(1, 0)[0][:77]
    before = Model(rig.config, variables).predict(photo)
    assert before.shape == (77, 128) and before.std() > 0
    np.testing.assert_array_equal(cod_jax.load(tmp_path).predict(photo), before)


def test_the_first_bad_step_is_latched(rig):
    state = jax.device_get(rig.step(1)(rig.state(), {}, rig.batch)[0])
    assert state.first_bad_step == -1
    state = state.replace(params=jax.tree.map(lambda param: np.full_like(param, np.inf), state.params))
    for _ in range(3):
        state, scalars = rig.step(1)(state, {}, rig.batch)
    assert scalars["first_bad_step"] == 2


@pytest.mark.parametrize(("platform", "target"), [("cuda", "gpu"), ("tpu", "tpu")])
def test_the_papers_step_lowers_for_accelerators(platform, target):
    rig = Rig(cod_jax.load_config("me2f"), jnp.bfloat16)
    state = TrainState.create(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), rig.shapes), rig.optimizer)
    maps = jax.ShapeDtypeStruct((16, 416, 416), jnp.uint8)
    batch = {"image": jax.ShapeDtypeStruct((16, 416, 416, 3), jnp.uint8), "mask": maps, "edge": maps}
    with tracing_for(target):
        exported = jax.export.export(rig.step(4), platforms=[platform])(state, {}, batch)
    assert exported.platforms == (platform,) and exported.nr_devices == 4
    assert "tensor<16x104x104x256xbf16>" in exported.mlir_module()


def test_accumulation_and_rematerialisation_keep_the_gradient():
    """Two microbatches that each hold the same images have those images' statistics, and so their gradient."""
    plain, saving = Rig(tiny_unet()), Rig(tiny_unet({"remat": True}))
    doubled = jax.tree.map(lambda x: np.repeat(x, 2, axis=0), plain.batch)
    step = make_train_step(saving.objective, saving.optimizer, data_mesh(), microbatches=2)
    found, scalars = jax.device_get(step(plain.state(), {}, doubled))
    expected, expected_scalars = jax.device_get(plain.step(1)(plain.state(), {}, plain.batch))
    assert_close_scalars(scalars, expected_scalars)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-5), gradients(found), gradients(expected))


@pytest.mark.parametrize(
    ("plain", "part"),
    [
        (ResNet(Res2NetBlock, (2,), width=16), "stage1_0"),
        (DINOv2(16, 2, 2, adapter_rank=2), "stage1_0"),
        (ME2FNet("resnet_tiny", width=2, eem=False, bgfm=False, ppm=False), "rtem2"),
    ],
    ids=["res2net", "dinov2", "me2f"],
)
def test_rematerialisation_keeps_outputs_statistics_and_gradients(plain, part):
    images = np.abs(noise(4, 28, 28, 3) * 60).astype(np.uint8 if isinstance(plain, ME2FNet) else np.float32)
    variables = variables_for(plain, images, train=False)
    inputs = variables["params"][part], variables, images

    def lowered(network):
        def loss(params, variables, images):
            variables = variables | {"params": variables["params"] | {part: params}}
            outputs, statistics = network.apply(variables, images, True, mutable=["batch_stats"])
            return sum((x * noise(*x.shape)).mean() for x in jax.tree.leaves(outputs)), (outputs, statistics)

        return jax.jit(jax.grad(loss, has_aux=True)).lower(*inputs)

    programs = lowered(plain.clone(remat=True)), lowered(plain)
    assert programs[0].as_text() != programs[1].as_text()
    found, expected = (program.compile()(*inputs) for program in programs)
    assert sum(np.abs(gradient).sum() for gradient in jax.tree.leaves(expected[0])) > 1e-2
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-5), found, expected)
