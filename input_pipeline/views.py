"""Views: the ways in which a network may be shown a photo."""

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
    """

    box: Box | None = None
    flip: int = 0

    def cut(self, array: np.ndarray, photo_shape: tuple[int, ...]) -> np.ndarray:
        """The box, of the photo or of a mask that may have another size."""
        if self.box is None:
            return array
        sides, photo_sides = np.repeat(array.shape[:2], 2), np.repeat(photo_shape[:2], 2)
        top, bottom, left, right = np.array(self.box) * sides // photo_sides
        return np.ascontiguousarray(array[top : max(bottom, top + 1), left : max(right, left + 1)])


def flipped(array: np.ndarray, flip: int) -> np.ndarray:
    """Flip 0 is the array itself, 1 is mirrored left to right, 2 top to bottom, and 3 both ways."""
    return cv2.flip(array, _FLIP_CODES[flip]).reshape(array.shape) if flip else array
