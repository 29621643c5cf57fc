"""Which marked pixels of a map belong together."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from input_pipeline.views import Box, part

_GAP = 0.02
"""Pieces that lie closer than twice this share of the picture's mean side are one object."""


class Region(NamedTuple):
    """An object's box in the map, and which pixels of that box are its own."""

    box: Box
    pixels: np.ndarray

    def of(self, values: np.ndarray) -> np.ndarray:
        """Its own values in a map."""
        return part(values, self.box)[self.pixels]


def tight(box: Box, pixels: np.ndarray) -> Region:
    """The region of these pixels of a box, in the smallest box that holds them."""
    x, y, width, height = cv2.boundingRect(pixels.view(np.uint8))
    top, left = box[0] + y, box[2] + x
    return Region((top, top + height, left, left + width), pixels[y : y + height, x : x + width].copy())


def regions(logits: np.ndarray, level: float = 0.0) -> list[Region]:
    """What lies above `level`, with the greatest sum of logits first."""
    above = logits > level
    reach = 2 * round(_GAP * math.sqrt(logits.size)) + 1
    grown = cv2.dilate(above.view(np.uint8), np.ones((reach, reach), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(grown)
    found = []
    for label, (left, top, width, height) in enumerate(stats[1:, :4].tolist(), 1):
        box = (top, top + height, left, left + width)
        found.append(tight(box, (part(labels, box) == label) & part(above, box)))
    return sorted(found, key=lambda region: -(region.of(logits) - level).sum())
