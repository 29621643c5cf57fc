"""Segmentation losses, and the sum of them that a config chooses."""

from cod_jax.losses.chosen import LOSSES, Loss
from cod_jax.losses.terms import boundary_weights, cross_entropy, dice, focal, iou, weighted_bce, weighted_iou

__all__ = [
    "LOSSES",
    "Loss",
    "boundary_weights",
    "cross_entropy",
    "dice",
    "focal",
    "iou",
    "weighted_bce",
    "weighted_iou",
]
