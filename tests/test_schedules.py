"""Learning rates, read back from the parameters' movement, against values worked out by hand from eq. 1-3."""

import doctest
import math

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import cod_jax
from cod_jax import schedules, trees
from cod_jax.layers import record_attention
from cod_jax.optim.optimizer import FOLLOW_RUN, Optimizer, OptimizerSettings, make_optimizer
from cod_jax.optim.packing import Packing
from cod_jax.sharding import data_mesh
from cod_jax.spec import Predictions
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training.objective import Objective
from cod_jax.training.state import TrainState
from cod_jax.training.step import make_train_step
from tests.configs import small
from tests.plain_layers import sigmoid

PARAMS = {name: {"kernel": np.zeros((1, 1), np.float32)} for name in ("conv0", "conv1", "conv2", "gate1")}
HALVING = math.log(2)


def depth(path):
    return int(path[0][-1])


def rates_of(optimizer, attention):
    """How far each module's parameter moves in each step. Under a constant gradient Adam's own step is 1."""

    transform, packing = optimizer.transform, optimizer.packing
    params, ones = packing.pack(PARAMS), packing.pack(jax.tree.map(np.ones_like, PARAMS))

    def step(state, gate):
        updates, state = transform.update(ones, state, params, attention={1: gate})
        moved = packing.unpack(optax.apply_updates(params, updates))
        return state, {name: -module["kernel"][0, 0] for name, module in moved.items()}

    run = jax.jit(lambda gates: jax.lax.scan(step, transform.init(params), gates)[1])
    return {name: rates.tolist() for name, rates in run(np.array(attention, np.float32)).items()}


def made(total_steps=4, **settings):
    return make_optimizer(OptimizerSettings(**settings), total_steps, PARAMS, depth, [("gate1",)])


def close_to(*rates):
    return pytest.approx(rates, rel=1e-4, abs=1e-6)


def by_hand():
    rates = {f"conv{level}": schedules.scale_by_rate(schedules.triangular_cycle(1, 5, 1, level)) for level in range(3)}
    rates["gate1"] = schedules.scale_by_rate(schedules.triangular_cycle(1, 5, 1, 1))
    labels = {f"{name}/kernel": name for name in PARAMS}
    return Optimizer(schedules.by_group(rates, labels), Packing.of(PARAMS, lambda name, _: name))


@pytest.mark.parametrize(
    "optimizer",
    [by_hand(), made(schedule="cyclic", min_rate=1, learning_rate=5, cycle_steps=1)],
    ids=["pieces", "made"],
)
def test_equation_1_doubles_the_period_with_each_depth(optimizer):
    rates = rates_of(optimizer, [0] * 9)
    assert rates["conv0"] == close_to(1, 5, 1, 5, 1, 5, 1, 5, 1)
    assert rates["conv1"] == close_to(1, 3, 5, 3, 1, 3, 5, 3, 1)
    assert rates["conv2"] == close_to(1, 2, 3, 4, 5, 4, 3, 2, 1)
    assert rates["gate1"] == rates["conv1"]


def test_equation_2_is_half_a_cosine_that_then_holds():
    rates = rates_of(made(total_steps=3, schedule="cosine", min_rate=1, learning_rate=5), [0] * 5)
    assert rates["conv0"] == rates["conv2"] == close_to(5, 4, 2, 1, 1)


def test_equation_2_as_the_envelope_of_equation_1():
    # The peaks are 5, 4, 2 and 1 at steps 0 to 3.
    optimizer = made(total_steps=3, schedule="cyclic_cosine", min_rate=1, learning_rate=5, cycle_steps=1)
    rates = rates_of(optimizer, [0] * 4)
    assert rates["conv0"] == close_to(1, 4, 1, 1)
    assert rates["conv1"] == close_to(1, 2.5, 2, 1)
    assert rates["conv2"] == close_to(1, 1.75, 1.5, 1)


def test_equation_3_follows_the_attention_and_spares_the_convolutions():
    # 1 + 4 (1 + attention / 2) / 2^t
    optimizer = made(
        min_rate=1, learning_rate=5, attention_schedule=True, attention_weight=0.5, attention_decay=HALVING
    )
    quiet, lively = rates_of(optimizer, [0, 0, 0]), rates_of(optimizer, [1, 0.5, 2])
    assert quiet["gate1"] == close_to(5, 3, 2)
    assert lively["gate1"] == close_to(7, 3.5, 3)
    assert quiet["conv1"] == lively["conv1"] == close_to(5, 5, 5)


@pytest.mark.parametrize("steps", [64, 160])
def test_cycles_and_decay_can_follow_the_runs_length(steps):
    following = {"cycle_steps": FOLLOW_RUN, "attention_decay": FOLLOW_RUN}
    optimizer = made(steps, schedule="cyclic", learning_rate=1, attention_schedule=True, **following)
    rates = rates_of(optimizer, [0] * (steps + 1))
    assert rates["conv2"][:: steps // 8] == close_to(0, *[1, 0] * 4)
    assert rates["conv0"][:: steps // 32] == close_to(0, *[1, 0] * 16)
    assert rates["gate1"][:: steps // 2] == close_to(1, math.exp(-2), math.exp(-4))
    assert OptimizerSettings(schedule="cyclic", **following).cycle_length(2, steps) == steps // 4


def test_a_run_too_short_for_its_cycles_still_learns():
    rates = rates_of(made(4, schedule="cyclic", learning_rate=1, cycle_steps=FOLLOW_RUN), [0] * 4)
    assert rates["conv0"] == close_to(0, 1, 0, 1)


def test_a_saved_run_keeps_its_cycle_and_logs_the_mean_rate(tmp_path):
    fields = {"optimizer.schedule": "cyclic", "data.test": "", "data.val": "", "log_every": 4}
    cod_jax.train(small(fields | {"optimizer.cycle_steps": 4, "steps": 4}), tmp_path)
    cod_jax.train(small(fields | {"optimizer.cycle_steps": FOLLOW_RUN, "steps": 8}), tmp_path)
    run = RunFolder(tmp_path)
    assert run.record()["config"]["optimizer.cycle_steps"] == 4
    # The rate rises from 0 by 0.005 a step to 0.02, and falls again.
    assert [row["rate/conv_0"] for row in run.history() if "rate/conv_0" in row] == close_to(0.0075, 0.0125)


def test_depth_scale_lowers_shallow_rates_and_warm_up_ramps_all():
    rates = rates_of(made(learning_rate=8, depth_scale=0.5, warmup_steps=2), [0] * 3)
    assert rates["conv2"] == close_to(4, 8, 8)
    assert rates["conv1"] == close_to(2, 4, 4)
    assert rates["conv0"] == close_to(1, 2, 2)


def test_polynomial_decay():
    rates = rates_of(made(schedule="polynomial", learning_rate=1), [0] * 5)
    assert rates["conv0"] == close_to(1, 0.75**0.9, 0.5**0.9, 0.25**0.9, 0)


class Gate(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x * record_attention(self, nn.sigmoid(x + self.param("bias", nn.initializers.zeros, (1,))))


class TwoGates(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        x = images / 255
        return Predictions((Gate(name="first1")(x) + Gate(name="second1")(2 * x))[..., 0])


def test_live_activations_set_the_rate_in_the_training_step():
    params = {name: {"bias": np.zeros(1, np.float32)} for name in ("first1", "second1")}
    settings = OptimizerSettings(learning_rate=1, attention_schedule=True, attention_weight=0.5)
    optimizer = make_optimizer(settings, 4, params, depth, [("first1",), ("second1",)])
    objective = Objective(TwoGates(), lambda found, targets: found.mask.mean((1, 2)), depth)
    step = make_train_step(objective, optimizer, data_mesh(jax.devices()[:1]))
    for level in (51, 255):
        image = np.full((2, 2, 2, 1), level, np.uint8)
        batch = {"image": image, "mask": image[..., 0], "edge": image[..., 0]}
        state, scalars = step(TrainState.create({"params": params}, optimizer), {}, batch)
        expected = 1 + 0.5 * (sigmoid(level / 255) + sigmoid(2 * level / 255))
        assert [-float(bias[0]) for bias in trees.flatten(state.to_host()[0]).values()] == close_to(expected, expected)
        assert float(scalars["rate/attention_1"]) == pytest.approx(expected)


@pytest.mark.parametrize("label", ["typo", None])
def test_a_parameter_in_no_group_is_an_error(label):
    with pytest.raises(ValueError, match=r"stray.*in no group"):
        schedules.by_group({"conv": schedules.scale_by_rate(lambda step: 1)}, {"kept": "conv", "stray": label})


def test_a_parameter_with_no_depth_is_an_error():
    with pytest.raises(ValueError, match="gate1/kernel is in no group"):
        make_optimizer(OptimizerSettings(), 4, PARAMS, lambda path: None if path[0] == "gate1" else 0)


def test_the_docstring_example_runs():
    results = doctest.testmod(schedules)
    assert results.attempted
    assert not results.failed
