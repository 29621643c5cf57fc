"""Exact Euclidean distances from chosen background pixels to the object.

A full distance transform costs more than all the other metrics together, yet a good prediction is black almost
everywhere off the object, and a black pixel's distance does not matter. So `ObjectFinder` does the cheap vertical
half of the transform for every pixel, and the costly horizontal half only for the pixels asked about.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

REACH = 110
"""Distances are exact up to here. A greater one comes back as some value above this."""

_UNSEEN = 127  # Above REACH; adding a step still fits uint8, and its square plus REACH's fits int16.
_SEARCH_RADII = (15, 47, REACH)  # Most pixels are settled by a narrow, cheap search.
_SEARCH_CELLS = 1 << 19  # Candidates compared at once, which bounds the memory.
_TILE = 2048  # OpenCV squares coordinates in float32, which is exact only below 4096.


class ObjectFinder:
    """Nearest-object queries on one (H, W) mask. A pixel is named by its index in the flattened mask."""

    def __init__(self, mask: NDArray[np.bool_]) -> None:
        self._mask = mask
        self._width = mask.shape[1]
        self._gaps = _vertical_gaps(mask)
        # Padded at both sides, so that no search runs into the neighbouring row.
        squares = cv2.copyMakeBorder(self._gaps, 0, 0, REACH, REACH, cv2.BORDER_CONSTANT, value=(_UNSEEN,))
        self._squares = np.square(squares, dtype=np.int16).ravel()

    def nearest(self, pixels: NDArray[np.intp], radius: int) -> NDArray[np.intp]:
        """The nearest object pixel to each of `pixels`, which must all have one within `radius` (at most 7).

        Ties go to the smallest column, then the smallest row, as in MATLAB's `bwdist` and in SciPy.
        """
        span = 2 * radius + 1
        # The column rides in the low bits, so that one minimum also breaks the ties.
        ranks = np.minimum(self._candidates(pixels, radius), np.int16(1024)) << 4
        ranks += np.arange(span, dtype=np.int16)[:, None]
        in_column = pixels + ((ranks.min(axis=0) & 15) - radius)
        step = self._gaps.ravel()[in_column].astype(np.intp) * self._width
        above = in_column - step
        return np.where((above >= 0) & self._mask.ravel().take(above, mode="clip"), above, in_column + step)

    def distances(self, pixels: NDArray[np.intp]) -> NDArray[np.float32]:
        """The distance from each of `pixels` to the object."""
        squares = np.empty(len(pixels), np.int16)
        unsettled = np.arange(len(pixels))
        for radius in _SEARCH_RADII:
            count = _SEARCH_CELLS // (2 * radius + 1)
            for start in range(0, len(unsettled), count):
                batch = unsettled[start : start + count]
                squares[batch] = self._candidates(pixels[batch], radius).min(axis=0)
            unsettled = unsettled[squares[unsettled] > (radius + 1) ** 2]
        return np.sqrt(squares, dtype=np.float32)

    def _candidates(self, pixels: NDArray[np.intp], radius: int) -> NDArray[np.int16]:
        """(2 radius + 1, pixels): the squared distance to the nearest object pixel of each nearby column."""
        span = 2 * radius + 1
        starts = pixels + pixels // self._width * (2 * REACH) + (REACH - radius)
        # Seen as one opaque item, a run of columns is fetched by a single copy.
        runs: NDArray = np.ndarray((self._squares.size - span + 1,), f"V{2 * span}", self._squares, strides=(2,))
        candidates = cv2.transpose(runs[starts].view(np.int16).reshape(-1, span))
        candidates += np.arange(-radius, radius + 1, dtype=np.int16)[:, None] ** 2
        return candidates


def distance_map(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Every pixel's distance to the object: the cheaper way when many are wanted."""
    if max(mask.shape) <= _TILE:
        rough = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        distances = np.minimum(rough, _UNSEEN, dtype=np.float32)
        # OpenCV's last bit varies with the buffer's alignment. The squares are whole numbers, which restores it.
        np.rint(np.square(distances, out=distances), out=distances)
        return np.sqrt(distances, out=distances)
    distances = np.empty(mask.shape, np.float32)
    step = _TILE - 2 * REACH
    for top in range(0, mask.shape[0], step):
        for left in range(0, mask.shape[1], step):
            up, back = min(top, REACH), min(left, REACH)
            tile = mask[top - up : top + step + REACH, left - back : left + step + REACH]
            inner = distance_map(tile)[up : up + step, back : back + step] if tile.any() else _UNSEEN
            distances[top : top + step, left : left + step] = inner
    return distances


def _vertical_gaps(mask: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Rows from each pixel to the nearest object pixel of its own column, at most `_UNSEEN`."""
    gaps = (~mask).view(np.uint8) * np.uint8(_UNSEEN)
    for step in (1, 2, 4, 8, 16, 32, 64):  # Any gap up to 127 is a sum of these.
        moved = gaps + np.uint8(step)
        np.minimum(gaps[step:], moved[:-step], out=gaps[step:])
        np.minimum(gaps[:-step], moved[step:], out=gaps[:-step])
    return gaps
