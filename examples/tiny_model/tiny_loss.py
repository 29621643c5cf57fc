"""The Tversky loss (Salehi et al., 2017), which any model's config takes as `loss.kind=tversky`."""

import jax
from jax import Array

MISS_WEIGHT = 0.7


def tversky(logits: Array, targets: Array) -> Array:
    """(N, H, W) logits and targets in [0, 1] -> one value for each image. A miss costs more than a false alarm."""
    found = jax.nn.sigmoid(logits)
    hits = (found * targets).sum((1, 2))
    misses, false_alarms = targets.sum((1, 2)) - hits, found.sum((1, 2)) - hits
    return 1 - (hits + 1) / (hits + MISS_WEIGHT * misses + (1 - MISS_WEIGHT) * false_alarms + 1)
