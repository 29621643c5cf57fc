"""The step's flat buffers give what the plain optimiser gives on each array, and a checkpoint does not see them."""

import jax
import numpy as np
import optax
import pytest

from cod_jax import schedules, trees
from cod_jax.layers.target import tracing_for
from cod_jax.optim.optimizer import Optimizer, OptimizerSettings, make_optimizer
from cod_jax.sharding import data_mesh
from cod_jax.training.initialization import random_variables
from cod_jax.training.objective import Objective
from cod_jax.training.state import TrainState
from cod_jax.training.step import make_train_step
from tests.plain_layers import assert_close
from tests.small_model import Small

NETWORK = Small(4, 0.0)
OBJECTIVE = Objective(NETWORK, lambda found, targets: ((found.mask - targets["mask"]) ** 2).mean((1, 2)), lambda _: 0)
# Each image has a brightness of its own, so a device's statistics are not the batch's.
IMAGES = np.random.default_rng(0).integers(0, 32, (8, 6, 6, 3), np.uint8) * np.arange(1, 9, dtype=np.uint8).reshape(
    8, 1, 1, 1
)
BATCH = {"image": IMAGES, "mask": IMAGES[..., 0], "edge": IMAGES[..., 1]}


@pytest.fixture(scope="module")
def variables():
    return random_variables(NETWORK, (6, 6, 3), 0)


def made(variables, **settings):
    return make_optimizer(OptimizerSettings(**settings), 10, variables["params"], OBJECTIVE.depth)


@jax.jit
def plain_gradients(variables, batch):
    def loss(params):
        scores, written = OBJECTIVE(variables | {"params": params}, batch, True)
        return scores["loss"].mean(), written["batch_stats"]

    return jax.grad(loss, has_aux=True)(variables["params"])


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_packed_steps_equal_optax_on_each_array(variables, platform):
    kernels = jax.tree.map(lambda param: param.ndim > 1, variables["params"])
    plain = optax.chain(optax.clip(0.05), optax.adamw(0.01, weight_decay=0.5, mask=kernels))
    expected, plain_state, update = variables, plain.init(variables["params"]), jax.jit(plain.update)
    with tracing_for(platform):
        optimizer = made(variables, learning_rate=0.01, weight_decay=0.5, clip_value=0.05)
        state, step = TrainState.create(variables, optimizer), make_train_step(OBJECTIVE, optimizer, data_mesh())
        for _ in range(3):
            state, _ = step(state, {}, BATCH)
    for _ in range(3):
        grads, stats = plain_gradients(expected, BATCH)
        updates, plain_state = update(grads, plain_state, expected["params"])
        expected = {"params": optax.apply_updates(expected["params"], updates), "batch_stats": stats}
    found, saved = state.to_host()
    assert len(state.params) == 2
    assert_close(found, expected)
    assert_close(saved["1/mu/stem/kernel"], plain_state[1][0].mu["stem"]["kernel"])


@pytest.mark.parametrize("kind", ["adam", "muon"])
def test_a_state_saved_under_one_packing_goes_on_under_another(variables, kind):
    optimizer = made(variables, kind=kind)
    step = make_train_step(OBJECTIVE, optimizer, data_mesh())
    weights, saved = step(TrainState.create(variables, optimizer), {}, BATCH)[0].to_host()
    with tracing_for("gpu"):
        again = TrainState.create(weights, made(variables, kind=kind), step=1, saved=saved).to_host()
    np.testing.assert_equal(again, (weights, saved))
    assert any(name.endswith("/stem/kernel") and array.any() for name, array in saved.items())


def test_an_optimisers_state_starts_as_its_init_says(variables):
    adagrad = optax.chain(optax.scale_by_rss(initial_accumulator_value=0.25), schedules.scale_by_rate(lambda _: 1))
    saved = TrainState.create(variables, Optimizer(adagrad, made(variables).packing)).to_host()[1]
    np.testing.assert_array_equal(saved["0/sum_of_squares/stem/bias"], [0.25] * 4)


def test_per_device_statistics_are_the_mean_of_each_devices_own_pass(variables):
    optimizer = made(variables)
    step = make_train_step(OBJECTIVE, optimizer, data_mesh(), per_device_statistics=True)
    weights, saved = step(TrainState.create(variables, optimizer), {}, BATCH)[0].to_host()
    shares = [plain_gradients(variables, {k: v[i : i + 2] for k, v in BATCH.items()}) for i in range(0, 8, 2)]
    grads, stats = jax.tree.map(lambda *parts: np.mean(parts, 0), *shares)
    assert_close(weights["batch_stats"], stats)
    for name, gradient in trees.flatten(grads).items():
        assert_close(10 * saved[f"0/mu/{name}"], gradient)
    assert not np.allclose(grads["stem"]["kernel"], plain_gradients(variables, BATCH)[0]["stem"]["kernel"], atol=1e-2)


def test_a_loss_of_several_terms_reports_each_and_their_sum(variables):
    terms = Objective(NETWORK, lambda found, _: {"a": found.mask[:, 0, 0], "b": found.mask[:, 1, 1]}, lambda _: 0)
    scores = jax.device_get(jax.jit(lambda: terms(variables, BATCH, False)[0])())
    assert_close(scores["loss"], scores["loss/a"] + scores["loss/b"])
    assert not np.allclose(scores["loss/a"], scores["loss/b"])


def test_a_backbone_with_its_own_rate_takes_adams_steps_beside_muons():
    params = {name: {"kernel": np.zeros((8, 8), np.float32)} for name in ("backbone", "head")}
    optimizer = make_optimizer(OptimizerSettings("muon", 1.0, backbone_rate=1e-3), 10, params, lambda _: 0)
    gradients = jax.tree.map(lambda _: np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32), params)
    packed, transform = optimizer.packing.pack(gradients), optimizer.transform
    updates = optimizer.packing.unpack(jax.device_get(jax.jit(transform.update)(packed, transform.init(packed))[0]))
    np.testing.assert_allclose(updates["backbone"]["kernel"], -1e-3 * np.sign(gradients["head"]["kernel"]), rtol=1e-3)
    assert updates["head"]["kernel"].std() == pytest.approx(0.2, rel=0.3)
