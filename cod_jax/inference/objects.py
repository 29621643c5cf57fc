"""The objects that a search found, in the photo's own pixels."""

import dataclasses
import functools
import math

import cv2
import numpy as np

from cod_jax.inference.confidence import NO_EVIDENCE, logistic, object_evidence, photo_evidence
from cod_jax.inference.output import Output
from cod_jax.inference.regions import Region, regions, tight
from cod_jax.storage.calibration import Calibration
from input_pipeline.settings import Rule
from input_pipeline.views import grown, part, rescaled

THRESHOLD = Rule(above=0, below=1)


@dataclasses.dataclass(frozen=True)
class FoundObject:
    """One object, in the pixels of the upright photo.

    Attributes:
        x, y, width, height: Its bounding box.
        area: How many pixels it has.
        confidence: The probability that most of it is a true object.
        mask: Which pixels of the box are its own, as a boolean (height, width) array.
    """

    x: int
    y: int
    width: int
    height: int
    area: int
    confidence: float | None
    mask: np.ndarray = dataclasses.field(repr=False, compare=False)

    @functools.cached_property
    def outline(self) -> list[np.ndarray]:
        """A (K, 2) polygon of x and y for each of its pieces. They run along pixels' borders, and leave holes in."""
        # OpenCV's contours run through the centres of pixels. At twice the size, those round to the corners.
        doubled = self.mask.repeat(2, 0).repeat(2, 1).view(np.uint8)
        pieces = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        corners = (cv2.approxPolyDP((piece + 1) // 2, 0.6, True) for piece in pieces)
        return [piece[:, 0].astype(float) + np.array([self.x, self.y]) for piece in corners]


@dataclasses.dataclass(frozen=True)
class Detection:
    """What `Model.detect` returns. A model that was not calibrated has None for `presence` and each `confidence`.

    Attributes:
        presence: The probability that the photo holds an object.
        objects: The most confident first.
    """

    presence: float | None
    objects: list[FoundObject]
    _output: Output = dataclasses.field(repr=False, compare=False)

    @functools.cached_property
    def probability(self) -> np.ndarray:
        """The float32 (H, W) map that `predict` gives."""
        return self._output.probability()


def detection(output: Output, calibration: Calibration | None, threshold: float = 0.5) -> Detection:
    """The objects where the probability is above `threshold`. How sure the model is does not depend on that.

    Probabilities are near 1 even in a false find, so a threshold above 0.5 is also the least confidence.
    """
    THRESHOLD.check("threshold", threshold)
    sketch = output.sketch()
    judged = regions(sketch)
    presence = logistic(calibration.presence, photo_evidence(sketch, judged)) if calibration else None
    level = math.log(threshold / (output.trust - threshold)) if threshold < output.trust else math.inf
    found = judged if level == 0 else regions(sketch, level)
    if not found:
        return Detection(presence, [], output)

    confidences = _confidences(sketch, judged, calibration) if calibration else None
    is_sketch_whole = sketch.shape == output.image_shape[:2]
    marked = None if is_sketch_whole else output.drawn(output.image_shape) > level
    objects = []
    for region in found:
        (top, bottom, left, right), mask = region if marked is None else _in_detail(region, sketch.shape, marked)
        confidence = None if confidences is None else float(region.of(confidences).max())
        if (area := int(np.count_nonzero(mask))) and (
            threshold <= 0.5 or confidence is None or confidence >= threshold
        ):
            objects.append(FoundObject(left, top, right - left, bottom - top, area, confidence, mask))
    return Detection(presence, sorted(objects, key=lambda one: -(one.confidence or 0)), output)


def _confidences(sketch: np.ndarray, judged: list[Region], calibration: Calibration) -> np.ndarray:
    """A map with each region's confidence in its pixels."""
    values = np.full(sketch.shape, logistic(calibration.confidence, NO_EVIDENCE), np.float32)
    for region in judged:
        part(values, region.box)[region.pixels] = logistic(calibration.confidence, object_evidence(sketch, region))
    return values


def _in_detail(region: Region, sketch_shape: tuple[int, ...], marked: np.ndarray) -> Region:
    """Of a large photo's marked pixels, those in or beside a region of its sketch."""
    around = grown(region.box, 2, sketch_shape)
    near = cv2.dilate(region.within(around).view(np.uint8), np.ones((5, 5), np.uint8))
    box = rescaled(around, sketch_shape, marked.shape)
    under = part(marked, box)
    return tight(box, under & (cv2.resize(near, under.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0))
