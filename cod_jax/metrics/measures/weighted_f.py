"""Weighted F-measure: Margolin, Zelnik-Manor and Tal, "How to Evaluate Foreground Maps?", CVPR 2014.

With beta^2 = 1 it is 2 TP / (TP + FP + object area), where

    TP = the sum over the object of 1 - min(error, blurred error)
    FP = the sum over the background of error * (2 - 0.5 ** (distance to the object / 5))

and, for the blur, a background pixel takes the error of its nearest object pixel. Both need only the object's
surroundings. The errors here are in grey levels, and are divided by the stretch's span at the end.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from cod_jax.metrics.distances import REACH, ObjectFinder, distance_map
from cod_jax.metrics.histograms import Box, Histograms, bounding_box
from cod_jax.metrics.measures import Metric

METRICS = {"weighted_f": Metric("weighted F")}

BLUR_RADIUS = 3
BLUR_SIGMA = 5.0
HALF_DISTANCE = 5.0  # At REACH, 22 halvings away, the discount moves the score by less than 1e-7.

_DENSE_SHARE = 0.2  # Where more of the pixels than this need a distance, the full transform is faster.


def measure(prediction: NDArray[np.uint8], mask: NDArray[np.bool_], histograms: Histograms) -> dict[str, float]:
    return {"weighted_f": weighted_f(prediction, mask, histograms)}


def weighted_f(prediction: NDArray[np.uint8], mask: NDArray[np.bool_], histograms: Histograms) -> float:
    """The weighted F-measure of a prediction of the mask's size. The mask holds an object."""
    low, span = histograms.low, histograms.span
    near = _grow(histograms.box, REACH)
    prediction, mask = prediction[near], mask[near]

    # Crop again, to the object and the marks around it: nothing else has any error.
    marked = (prediction > low) | mask
    used = _grow(bounding_box(marked), BLUR_RADIUS)
    prediction, mask = np.ascontiguousarray(prediction[used]), np.ascontiguousarray(mask[used])
    strays = marked[used] ^ mask

    finder = ObjectFinder(mask)
    hits = histograms.object_area - _missed(prediction, mask, finder, low + span) / span
    background_error = float(histograms.background @ histograms.values)
    false_alarms = 2 * background_error - _discount(prediction, mask, strays, finder, low) / span
    return max(0.0, 2 * hits / (hits + false_alarms + histograms.object_area))


def _missed(prediction: NDArray[np.uint8], mask: NDArray[np.bool_], finder: ObjectFinder, high: int) -> float:
    """The sum over the object of min(error, blurred error)."""
    size = 2 * BLUR_RADIUS + 1
    ring = np.flatnonzero(cv2.dilate(mask.view(np.uint8), np.ones((size, size), np.uint8)).view(bool) ^ mask)
    error = np.uint8(high) - prediction
    spread = error.copy()
    if len(ring):
        spread.ravel()[ring] = error.ravel()[finder.nearest(ring, radius=int(BLUR_RADIUS * math.sqrt(2)))]

    box = _grow(bounding_box(mask), BLUR_RADIUS)
    kernel = cv2.getGaussianKernel(size, BLUR_SIGMA, cv2.CV_32F)
    blurred = cv2.sepFilter2D(spread[box].astype(np.float32), -1, kernel, kernel, borderType=cv2.BORDER_CONSTANT)
    np.minimum(blurred, error[box] * mask[box], out=blurred)
    return float(blurred.sum(dtype=np.float64))


def _discount(
    prediction: NDArray[np.uint8], mask: NDArray[np.bool_], strays: NDArray[np.bool_], finder: ObjectFinder, low: int
) -> float:
    """The sum over the background of error * 0.5 ** (distance / 5). `strays` is where that error is not zero."""
    if np.count_nonzero(strays) > _DENSE_SHARE * strays.size:
        errors, distances = (prediction - np.uint8(low)) * strays, distance_map(mask)
    else:
        pixels = np.flatnonzero(strays)
        errors, distances = prediction.ravel()[pixels] - np.uint8(low), finder.distances(pixels)
    weights = np.multiply(distances, np.float32(math.log(0.5) / HALF_DISTANCE), out=distances)
    np.exp(weights, out=weights)
    weights *= errors
    return float(weights.sum(dtype=np.float64))


def _grow(box: Box, margin: int) -> Box:
    rows, columns = (slice(max(side.start - margin, 0), side.stop + margin) for side in box)
    return rows, columns
