"""Which marked pixels of a map belong together."""

import functools
import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np

from input_pipeline.views import Box, grown, joined, part, sides_of

_GAP = 0.015
_NEAR, _FAR = 0.05, 0.5


class Region(NamedTuple):
    """An object's box in the map, and which pixels of that box are its own."""

    box: Box
    pixels: np.ndarray

    def of(self, values: np.ndarray) -> np.ndarray:
        """Its own values in a map."""
        return part(values, self.box)[self.pixels]

    def within(self, box: Box) -> np.ndarray:
        """Which pixels of a box that holds its own are its own."""
        return np.pad(self.pixels, np.abs(np.subtract(box, self.box)).reshape(2, 2))


def tight(box: Box, pixels: np.ndarray) -> Region:
    """The region of these pixels of a box, in the smallest box that holds them."""
    x, y, width, height = cv2.boundingRect(pixels.view(np.uint8))
    top, left = box[0] + y, box[2] + x
    return Region((top, top + height, left, left + width), pixels[y : y + height, x : x + width].copy())


def regions(logits: np.ndarray, level: float = 0.0) -> list[Region]:
    """The objects that lie above `level`, the strongest first. Each is its largest piece and those that belong to it.

    Twigs cut an animal's mask apart, and legs come off as specks. So a speck belongs to an object from as far as half
    the object's length, but a piece of the object's own size, which may be a second animal, only from close by.
    """
    left = sorted(pieces(logits, level, _GAP), key=lambda piece: -piece.pixels.sum())
    found = []
    while left:
        whole, *left = left
        while left and any(belongs := _belonging(whole, left, logits.shape)):
            whole = _union([whole, *itertools.compress(left, belongs)])
            left = [piece for piece, is_taken in zip(left, belongs, strict=True) if not is_taken]
        found.append(whole)
    return _strongest_first(found, logits, level)


def pieces(logits: np.ndarray, level: float, gap: float) -> list[Region]:
    """What lies above `level`, the strongest first. Gaps below this share of the map's mean side are bridged."""
    above = logits > level
    if not above.any():
        return []
    # Labelling is the slow step, and most of a map is empty.
    (y, _, x, _), above = tight((0, above.shape[0], 0, above.shape[1]), above)
    reach = 2 * round(gap / 2 * math.sqrt(logits.size)) + 1
    bridged = cv2.dilate(above.view(np.uint8), np.ones((reach, reach), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(bridged)
    found = []
    for label, (left, top, width, height) in enumerate(stats[1:, :4].tolist(), 1):
        box = (top, top + height, left, left + width)
        in_map = (y + top, y + top + height, x + left, x + left + width)
        found.append(tight(in_map, (part(labels, box) == label) & part(above, box)))
    return _strongest_first(found, logits, level)


def _strongest_first(found: list[Region], logits: np.ndarray, level: float) -> list[Region]:
    return sorted(found, key=lambda region: -(region.of(logits) - level).sum())


def _belonging(whole: Region, smaller: list[Region], shape: tuple[int, ...]) -> list[bool]:
    length, area = math.hypot(*sides_of(whole.box)), whole.pixels.sum()
    around = grown(whole.box, math.ceil((_NEAR + _FAR) * length), shape)
    distances = np.full(shape, np.inf, np.float32)
    part(distances, around)[:] = cv2.distanceTransform((~whole.within(around)).view(np.uint8), cv2.DIST_L2, 3)
    return [
        piece.of(distances).min() <= length * (_NEAR + _FAR * (1 - piece.pixels.sum() / area) ** 3) for piece in smaller
    ]


def _union(parts: list[Region]) -> Region:
    box = joined([region.box for region in parts])
    return Region(box, functools.reduce(np.logical_or, (region.within(box) for region in parts)))
