"""Each loss against a NumPy statement of its equation."""

import jax
import numpy as np
import pytest

from cod_jax import losses
from cod_jax.losses import Loss
from cod_jax.predictions import Predictions
from input_pipeline.errors import UserError
from me2f_jax.loss import Loss as Me2fLoss
from tests.plain_layers import assert_close, noise, sigmoid, windows

SHAPE, PIXELS = (3, 40, 35), (1, 2)
LOGITS = [2 * noise(*SHAPE, seed=seed) for seed in range(4)]
# An object, an empty scene, and a resized mask's fractions.
MASK = np.zeros(SHAPE, np.float32)
MASK[0, 5:30, 10:], MASK[2] = 1, sigmoid(noise(*SHAPE[1:]))
EDGE = (noise(*SHAPE, seed=5) > 1.5).astype(np.float32)
TARGETS = {"mask": MASK, "edge": EDGE}
WEIGHTS = 1 + 5 * np.abs(windows(MASK[..., None], (31, 31)).mean((3, 4, 5)) - MASK)


def summed(loss):
    return jax.jit(lambda *arguments: sum(loss(*arguments).values()))


def bce(logits, weights):
    p = sigmoid(logits)
    return -(weights * (MASK * np.log(p) + (1 - MASK) * np.log(1 - p))).sum(PIXELS) / weights.sum(PIXELS)


def iou(logits):
    p = sigmoid(logits)
    return 1 - ((WEIGHTS * p * MASK).sum(PIXELS) + 1) / ((WEIGHTS * (p + MASK - p * MASK)).sum(PIXELS) + 1)


def dice(logits):
    p = sigmoid(logits)
    return 1 - (2 * (p * EDGE).sum(PIXELS) + 1) / ((p**2).sum(PIXELS) + (EDGE**2).sum(PIXELS) + 1)


def test_the_terms_of_equation_6():
    assert_close(jax.jit(losses.boundary_weights)(MASK), WEIGHTS, 1e-5)
    assert_close(jax.jit(losses.cross_entropy)(LOGITS[0], MASK, WEIGHTS), bce(LOGITS[0], WEIGHTS), 1e-5)
    assert_close(jax.jit(losses.weighted_iou)(LOGITS[0], MASK, WEIGHTS), iou(LOGITS[0]), 1e-5)
    assert_close(jax.jit(losses.dice)(LOGITS[0], EDGE), dice(LOGITS[0]), 1e-5)


@pytest.mark.parametrize(
    ("loss", "edge", "weights", "phi"),
    [
        (Me2fLoss(), LOGITS[3], WEIGHTS, 3),
        (Me2fLoss(edge_weight=0.5, weighted_bce=False), LOGITS[3], np.ones(SHAPE), 0.5),
        (Me2fLoss(), None, WEIGHTS, 0),
    ],
    ids=["paper", "plain BCE", "no EEM"],
)
def test_equation_6(loss, edge, weights, phi):
    expected = sum(bce(logits, weights) + iou(logits) for logits in LOGITS[:3]) + phi * dice(LOGITS[3])
    assert_close(summed(loss)(Predictions(LOGITS[0], tuple(LOGITS[1:3]), edge), TARGETS), expected, 1e-5)


def test_camo_unet_cross_entropy():
    assert_close(summed(Loss())(Predictions(LOGITS[0]), TARGETS), bce(LOGITS[0], np.ones(SHAPE)), 1e-5)


def test_camo_unet_focal_loss():
    truth, p = MASK > 0.5, sigmoid(LOGITS[0])
    p_t, alpha_t = np.where(truth, p, 1 - p), np.where(truth, 0.25, 0.75)
    loss = summed(Loss("focal", focal_gamma=1.5, focal_alpha=0.25))
    found = loss(Predictions(LOGITS[0]), {"mask": truth.astype(np.float32)})
    assert_close(found, -(alpha_t * (1 - p_t) ** 1.5 * np.log(p_t)).mean(PIXELS), 1e-5)


@pytest.mark.parametrize("loss", [Me2fLoss(), Loss(), Loss("focal")], ids=["me2f", "cross_entropy", "focal"])
def test_extreme_logits_give_finite_losses_and_gradients(loss):
    def total(logits):
        return summed(loss)(Predictions(logits, edge=logits), TARGETS).sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(1e4 * np.sign(LOGITS[0]))
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


def test_chosen_losses_are_weighted_and_named():
    loss = Loss("cross_entropy, weighted_iou:0.5", edge_kind="dice:2,iou", edge_weight=0.25)
    found = jax.jit(loss)(Predictions(LOGITS[0], (LOGITS[1],), LOGITS[3]), TARGETS)
    p = sigmoid(LOGITS[3])
    expected = {
        "cross_entropy": sum(bce(logits, np.ones(SHAPE)) for logits in LOGITS[:2]),
        "weighted_iou": 0.5 * sum(map(iou, LOGITS[:2])),
        "edge_dice": 0.5 * dice(LOGITS[3]),
        "edge_iou": 0.25 * (1 - ((p * EDGE).sum(PIXELS) + 1) / ((p + EDGE - p * EDGE).sum(PIXELS) + 1)),
    }
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_close(found[name], value, 1e-5)


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        ("hinge", "cross_entropy, dice, focal"),
        ("", "cross_entropy, dice, focal"),
        *((kind, "weight of 0 or more") for kind in ("dice:-1", "dice:nan", "dice:inf", "dice:", "dice,dice")),
        ("dice:0", "above 0"),
    ],
)
def test_a_wrong_choice_says_what_would_work(kind, advice):
    with pytest.raises(UserError, match=advice):
        Loss(kind)
