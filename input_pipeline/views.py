"""Views: the ways in which a network may be shown a photo."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

Box = tuple[int, int, int, int]
"""Top, bottom, left and right, in the photo's pixels. The bottom and the right lie just outside."""

_FLIP_CODES = {1: 1, 2: 0, 3: -1}


class View(NamedTuple):
    """With a photo's content and the preprocessing, it settles the network's input, and so keys what is cached.

    Attributes:
        box: The part that is cut out before preprocessing, or None for the whole photo.
        flip: How the preprocessed part is `flipped`.
        backdrop: An object-free part of the photo. Mirrored copies of it fill whatever of `box` lies outside.
        pixels: The longer side that the part is first shrunk to, which leaves it blurred, or 0.
    """

    box: Box | None = None
    flip: int = 0
    backdrop: Box | None = None
    pixels: int = 0

    def cut(self, image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The part of a photo and of its mask, which may have another size."""
        if self.box and self.backdrop:
            mask = cv2.resize(mask.astype(np.uint8), image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0
            scene = _mirrored(part(image, self.backdrop), self.box)
            image, mask = _laid_on(scene, image, self.box), _laid_on(np.zeros(scene.shape[:2], bool), mask, self.box)
        elif self.box:
            image, mask = part(image, self.box), part(mask, rescaled(self.box, image.shape, mask.shape))
        if 0 < self.pixels < max(image.shape):
            size = [max(1, side * self.pixels // max(image.shape)) for side in image.shape[1::-1]]
            image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        return np.ascontiguousarray(image), np.ascontiguousarray(mask)


def part(array: np.ndarray, box: Box) -> np.ndarray:
    return array[box[0] : box[1], box[2] : box[3]]


def sides_of(box: Box) -> tuple[int, int]:
    return box[1] - box[0], box[3] - box[2]


def rescaled(box: Box, old: tuple[int, ...], new: tuple[int, ...]) -> Box:
    """The same part of an array of another shape. It keeps at least one pixel."""
    top, bottom, left, right = (np.array(box) * np.repeat(new[:2], 2) // np.repeat(old[:2], 2)).tolist()
    return top, max(bottom, top + 1), left, max(right, left + 1)


def box_at(centre: np.ndarray, sides: np.ndarray, shape: tuple[int, ...]) -> Box:
    """The box with about this centre and these sides, moved and then cut to lie within the photo."""
    sides = np.clip(np.rint(sides), 1, shape[:2]).astype(int)
    top, left = np.clip(np.rint(centre - sides / 2), 0, np.subtract(shape[:2], sides)).astype(int).tolist()
    return top, top + int(sides[0]), left, left + int(sides[1])


def grown(box: Box, margin: int, shape: tuple[int, ...]) -> Box:
    """With this margin on each side, as far as an array of this shape reaches."""
    top, bottom, left, right = box
    return max(top - margin, 0), min(bottom + margin, shape[0]), max(left - margin, 0), min(right + margin, shape[1])


def joined(boxes: Sequence[Box]) -> Box:
    """The smallest box that holds them all."""
    tops, bottoms, lefts, rights = zip(*boxes, strict=True)
    return min(tops), max(bottoms), min(lefts), max(rights)


def centre_of(box: Box) -> np.ndarray:
    return np.reshape(box, (2, 2)).mean(1)


def _mirrored(tile: np.ndarray, box: Box) -> np.ndarray:
    return np.pad(
        tile,
        [*((0, max(0, side - own)) for side, own in zip(sides_of(box), tile.shape, strict=False)), (0, 0)],
        mode="symmetric",
    )[: box[1] - box[0], : box[3] - box[2]]


def _laid_on(scene: np.ndarray, photo: np.ndarray, box: Box) -> np.ndarray:
    """`scene` covers `box`. Whatever of the photo lies in that box replaces it."""
    top, bottom, left, right = np.clip(box, 0, np.repeat(photo.shape[:2], 2)).tolist()
    if top < bottom and left < right:
        scene[top - box[0] : bottom - box[0], left - box[2] : right - box[2]] = photo[top:bottom, left:right]
    return scene


def flipped(array: np.ndarray, flip: int) -> np.ndarray:
    """Flip 0 is the array itself, 1 is mirrored left to right, 2 top to bottom, and 3 both ways."""
    return cv2.flip(array, _FLIP_CODES[flip]).reshape(array.shape) if flip else array
