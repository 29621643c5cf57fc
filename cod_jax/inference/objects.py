"""The objects in a map of logits, and how sure a calibrated model is of them."""

import dataclasses
import math
from typing import NamedTuple

import cv2
import numpy as np

from cod_jax.inference.output import Output
from cod_jax.storage.calibration import Calibration
from input_pipeline.views import Box, part, rescaled

_GAP = 0.02
"""Pieces that lie closer than twice this share of the picture's mean side are one object."""
_FIRM = 2.0


class Region(NamedTuple):
    """An object's box in the map, and which pixels of that box are its own."""

    box: Box
    pixels: np.ndarray


@dataclasses.dataclass(frozen=True)
class FoundObject:
    """Its bounding box and area in the photo's pixels, and the probability that most of it is a true object."""

    x: int
    y: int
    width: int
    height: int
    area: int
    confidence: float | None


@dataclasses.dataclass(frozen=True)
class Detection:
    """What `Model.detect` returns. A model that was not calibrated has None for `presence` and each `confidence`.

    Attributes:
        probability: The float32 (H, W) map that `predict` gives.
        presence: The probability that the photo holds an object.
        objects: The most confident first.
    """

    probability: np.ndarray
    presence: float | None
    objects: list[FoundObject]


def regions(logits: np.ndarray, level: float = 0.0) -> list[Region]:
    """What lies above `level`, with the greatest sum of logits first."""
    above = (logits > level).astype(np.uint8)
    reach = 2 * round(_GAP * math.sqrt(logits.size)) + 1
    count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(above, np.ones((reach, reach), np.uint8)))
    found = []
    for label in range(1, count):
        left, top, width, height = stats[label, :4].tolist()
        grown = (top, top + height, left, left + width)
        own = (part(labels, grown) == label) * part(above, grown)
        x, y, width, height = cv2.boundingRect(own)
        box = (top + y, top + y + height, left + x, left + x + width)
        found.append(Region(box, own[y : y + height, x : x + width] > 0))
    return sorted(found, key=lambda region: -(part(logits, region.box)[region.pixels] - level).sum())


def object_evidence(logits: np.ndarray, region: Region) -> np.ndarray:
    """A constant, and how high and how firm a region's logits are. Its size is left out, as small animals are wanted.

    Probabilities saturate, so a false find's mean is as high as a true one's. Its logits are lower, and less steep.
    """
    near = part(logits, region.box)
    own = near[region.pixels]
    firmness = np.count_nonzero(own > _FIRM) / np.count_nonzero(near > -_FIRM)
    return np.array([1, np.log1p(own.mean()), firmness])


def photo_evidence(logits: np.ndarray, found: list[Region]) -> np.ndarray:
    """A constant, the highest logit on a compressed scale, and the firmness of the main region."""
    return np.array([1, np.arcsinh(logits.max()), object_evidence(logits, found[0])[2] if found else 0])


def faded_if_doubtful(output: Output, calibration: Calibration) -> Output:
    """If every object is more likely false than true, the probabilities are scaled by the best one's confidence."""
    sketch = output.sketch()
    best = max((logistic(calibration.confidence, object_evidence(sketch, one)) for one in regions(sketch)), default=1)
    return output if best >= 0.5 else dataclasses.replace(output, trust=best)


def detection(output: Output, calibration: Calibration | None) -> Detection:
    sketch = output.sketch()
    found, objects = regions(sketch), []
    for region in found:
        top, bottom, left, right = rescaled(region.box, sketch.shape, output.image_shape)
        area = round(np.count_nonzero(region.pixels) * math.prod(output.image_shape[:2]) / sketch.size)
        confidence = logistic(calibration.confidence, object_evidence(sketch, region)) if calibration else None
        objects.append(FoundObject(left, top, right - left, bottom - top, area, confidence))
    presence = logistic(calibration.presence, photo_evidence(sketch, found)) if calibration else None
    return Detection(output.probability(), presence, sorted(objects, key=lambda one: -(one.confidence or 0)))


def logistic(weights: tuple[float, ...], evidence: np.ndarray) -> float:
    return float(0.5 + 0.5 * np.tanh(evidence @ weights / 2))
