"""The built-in losses. Each takes float32 (N, H, W) logits and targets in [0, 1], and returns one value per image."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cod_jax.layers import box_mean

_PIXELS = (1, 2)


def cross_entropy(logits: Array, targets: Array, weights: Array | None = None) -> Array:
    """Binary cross-entropy, as a weighted mean over pixels."""
    losses = jax.nn.softplus(logits) - logits * targets
    return losses.mean(_PIXELS) if weights is None else (weights * losses).sum(_PIXELS) / weights.sum(_PIXELS)


def focal(logits: Array, targets: Array, gamma: float, alpha: float) -> Array:
    """Focal loss (Lin et al., 2017). `alpha` weighs the object and 1 - `alpha` the background."""
    return optax.sigmoid_focal_loss(logits, targets, alpha=alpha, gamma=gamma).mean(_PIXELS)


def boundary_weights(masks: Array) -> Array:
    """1 + 5 |31x31 mean of the mask - mask|: pixels unlike their surroundings count more (Wei et al., 2020)."""
    return 1 + 5 * jnp.abs(box_mean(masks, 31) - masks)


def weighted_bce(logits: Array, targets: Array) -> Array:
    """Cross-entropy under `boundary_weights`."""
    return cross_entropy(logits, targets, boundary_weights(targets))


def weighted_iou(logits: Array, targets: Array, weights: Array | None = None) -> Array:
    """1 - weighted intersection over union, with smoothing 1. The default weights are `boundary_weights`."""
    weights = boundary_weights(targets) if weights is None else weights
    probabilities = jax.nn.sigmoid(logits)
    intersection = (weights * probabilities * targets).sum(_PIXELS)
    total = (weights * (probabilities + targets)).sum(_PIXELS)
    return 1 - (intersection + 1) / (total - intersection + 1)


def iou(logits: Array, targets: Array) -> Array:
    """1 - intersection over union, with smoothing 1."""
    return weighted_iou(logits, targets, jnp.ones(()))


def dice(logits: Array, targets: Array) -> Array:
    """1 - Dice coefficient, with squared terms in the denominator and smoothing 1."""
    probabilities = jax.nn.sigmoid(logits)
    overlap = (probabilities * targets).sum(_PIXELS)
    return 1 - (2 * overlap + 1) / ((probabilities**2 + targets**2).sum(_PIXELS) + 1)
