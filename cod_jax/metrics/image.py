"""Every score of one prediction against one mask."""

import zlib
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from cod_jax.metrics.catalogue import IMAGE_METRICS, MEASURES
from cod_jax.metrics.histograms import count_levels
from cod_jax.metrics.thresholds import HALF, threshold_scores
from cod_jax.tuning import reuse_small_blocks
from input_pipeline.errors import UserError


@dataclass(frozen=True, eq=False)
class ImageScores:
    """One image's results. Against an empty mask the scores are undefined: `scores` is empty and `curves` is None."""

    scores: dict[str, float]  # The summary's keys, apart from the counts and the two maxima.
    curves: NDArray[np.float64] | None  # (4, 256): precision, recall, F and E at each threshold.
    object_area: float  # The share of the image that the mask covers.
    predicted_area: float  # The share with an unstretched probability of 0.5 or more.
    pixels: int  # The mask's size.
    resized: bool  # Whether the prediction came at another size than the mask.
    mask_id: str = ""  # A checksum of the mask, if it holds an object.


def score_image(prediction: NDArray[np.uint8], mask: NDArray[np.bool_]) -> ImageScores:
    """Scores an (H, W) uint8 prediction against an (H, W) boolean mask, at the mask's size. Thread-safe."""
    reuse_small_blocks()
    prediction, mask = _checked(prediction, "prediction", np.uint8), _checked(mask, "mask", np.bool_)
    if mask.view(np.uint8).max() > 1:  # Pillow's 1-bit images store True as 255, and OpenCV sees the bytes.
        mask = mask.view(np.uint8) > 0
    resized = prediction.shape != mask.shape
    if resized:
        prediction = np.asarray(cv2.resize(prediction, mask.shape[::-1], interpolation=cv2.INTER_LINEAR), np.uint8)
    if not mask.any():
        return ImageScores({}, None, 0.0, int(np.count_nonzero(prediction >= HALF)) / mask.size, mask.size, resized)

    histograms = count_levels(prediction, mask)
    scores, curves = threshold_scores(prediction, histograms)
    for module in MEASURES:
        scores |= module.measure(prediction, mask, histograms)
    predicted = int((histograms.background + histograms.foreground)[HALF:].sum())
    areas = histograms.object_area / mask.size, predicted / mask.size
    mask_id = f"{zlib.crc32(np.packbits(mask).data, mask.shape[1]):08x}"
    return ImageScores({key: scores[key] for key in IMAGE_METRICS}, curves, *areas, mask.size, resized, mask_id)


def _checked(array: NDArray, role: str, dtype: type) -> NDArray:
    array = np.ascontiguousarray(array)
    if array.ndim != 2 or array.dtype != dtype or not array.size:
        raise UserError(
            f"score_image needs the {role} as a non-empty (H, W) {np.dtype(dtype)} array, and got {array.shape} "
            f"{array.dtype}. Use cod_jax.score, which converts other images and arrays."
        )
    return array
