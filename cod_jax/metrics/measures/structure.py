"""S-measure: Fan, Cheng, Liu, Li and Borji, "Structure-measure: A New Way to Evaluate Foreground Maps", ICCV 2017.

Means and variances come from integer sums over the histograms, so they carry no cancellation error.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cod_jax.metrics.histograms import LEVELS, Histograms
from cod_jax.metrics.measures import Metric

METRICS = {"s_measure": Metric("S")}
EPSILON = sys.float_info.epsilon


class _Sums(NamedTuple):
    """A set of pixels: their number, and the sums of their levels above the darkest and of the squares of those."""

    pixels: int
    total: int
    squares: int

    def mean(self, span: int) -> float:
        return self.total / (self.pixels * span)

    def variance(self, span: int) -> float:
        return (self.pixels * self.squares - self.total**2) / (self.pixels * max(self.pixels - 1, 1) * span**2)


def measure(prediction: NDArray[np.uint8], mask: NDArray[np.bool_], histograms: Histograms) -> dict[str, float]:
    return {"s_measure": s_measure(histograms)}


def s_measure(histograms: Histograms) -> float:
    """The mean of the object-aware and region-aware similarities. The mask holds an object."""
    span, (height, width) = histograms.span, histograms.shape
    powers = np.vander(np.arange(LEVELS) - histograms.low, 3, increasing=True)
    sums = histograms.quadrants @ powers
    background, foreground = (_Sums(*side) for side in sums.sum(axis=0).tolist())
    if not background.pixels:
        return foreground.mean(span)

    objects = foreground.pixels * _object_similarity(foreground.mean(span), foreground.variance(span))
    objects += background.pixels * _object_similarity(1 - background.mean(span), background.variance(span))
    regions = sum(
        whole[0] * _region_similarity(_Sums(*whole), _Sums(*inside), shape, histograms)
        for whole, inside, shape in zip(
            sums.sum(axis=1).tolist(), sums[:, 1].tolist(), histograms.quadrant_shapes, strict=True
        )
        if whole[0]  # An object on the last row or column leaves quadrants with no pixels, and so with no weight.
    )
    return max(0.0, (objects + regions) / (2 * height * width))


def _object_similarity(mean: float, variance: float) -> float:
    return 2 * mean / (mean**2 + 1 + math.sqrt(variance) + EPSILON)


def _region_similarity(whole: _Sums, inside: _Sums, shape: tuple[int, int], histograms: Histograms) -> float:
    """SSIM between the prediction (x) and the mask (y) over one quadrant, of which `inside` is the object's part."""
    span, pixels = histograms.span, whole.pixels
    truth = _Sums(pixels, inside.pixels, inside.pixels)
    x, y = whole.mean(span), truth.mean(1)
    variances = whole.variance(span) + truth.variance(1)
    if variances == 0:
        value = histograms.values[histograms.low + whole.total // pixels]
        return float(_mean_is_exact(value, shape, histograms.shape[1]))
    covariance = (pixels * inside.total - whole.total * inside.pixels) / (pixels * (pixels - 1) * span)
    return 4 * x * y * covariance / ((x**2 + y**2) * variances + EPSILON)


def _mean_is_exact(value: float, shape: tuple[int, int], image_width: int) -> bool:
    """Whether NumPy's mean of a quadrant filled with `value` is `value` to the last bit.

    A quadrant that is flat in both prediction and mask scores 1. PySODMetrics gives it 0 when its mean is rounded,
    which leaves a variance of about 1e-33. Published scores include that, so we take the same mean, over the same
    memory layout, since the layout sets the order of summation.
    """
    if value in (0, 1):
        return True
    height, width = shape
    return bool(np.full((height, min(width + 1, image_width)), value)[:, :width].mean() == value)
