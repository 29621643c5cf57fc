"""One pass over the pixels, from which every metric but weighted F follows."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

LEVELS = 256
Box = tuple[slice, slice]

_EXACT_COUNT = 1 << 24  # OpenCV returns counts as float32.


@dataclass(frozen=True)
class Histograms:
    """A prediction's grey levels, counted over object and background in the quadrants about the mask's centroid."""

    quadrants: NDArray[np.int64]  # (quadrant, background or object, level)
    quadrant_shapes: list[tuple[int, int]]
    background: NDArray[np.int64]  # (level,)
    foreground: NDArray[np.int64]  # (level,)
    shape: tuple[int, int]
    box: Box  # Around the object.
    object_area: int
    low: int  # The min-max stretch is (level - low) / span ...
    span: int
    values: NDArray[np.float64]  # ... and this is its result for each level.


def count_levels(prediction: NDArray[np.uint8], mask: NDArray[np.bool_]) -> Histograms:
    """Counts a prediction of the mask's size. The mask holds an object."""
    height, width = mask.shape
    box = bounding_box(mask)
    object_area, row, column = _centroid(mask[box])
    # Rounded in the image's coordinates, because halves go to the even neighbour. The centroid is in quadrant 0.
    row, column = round(row + box[0].start) + 1, round(column + box[1].start) + 1

    lit = bounding_box(prediction)  # Outside it all is black, and needs no counting.
    quadrants = np.zeros((4, 2, LEVELS), np.int64)
    shapes = []
    corners = [(r, c) for r in (slice(0, row), slice(row, height)) for c in (slice(0, column), slice(column, width))]
    for counts, corner in zip(quadrants, corners, strict=True):
        whole, counted, boxed = prediction[corner], prediction[_overlap(corner, lit)], _overlap(corner, box)
        counts[0, 0] = whole.size - counted.size
        _add_counts(counts[0], counted)
        _add_counts(counts[1], prediction[boxed], mask[boxed].view(np.uint8))
        shapes.append(whole.shape)
    quadrants[:, 0] -= quadrants[:, 1]

    background, foreground = quadrants.sum(axis=0)
    occupied = np.flatnonzero(background + foreground)
    low, high = (int(occupied[0]), int(occupied[-1])) if len(occupied) > 1 else (0, LEVELS - 1)
    # The field's tools divide by 255 before they stretch. Their curves truncate the result, so its last bit counts.
    unit = np.arange(LEVELS) / 255
    values = (unit[np.arange(LEVELS).clip(low, high)] - unit[low]) / (unit[high] - unit[low])
    return Histograms(
        quadrants, shapes, background, foreground, (height, width), box, object_area, low, high - low, values
    )


def bounding_box(image: NDArray[np.bool_] | NDArray[np.uint8]) -> Box:
    """The rows and columns that hold the non-zero pixels."""
    left, top, width, height = cv2.boundingRect(image.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def _overlap(first: Box, second: Box) -> Box:
    rows, columns = (slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return rows, columns


def _centroid(mask: NDArray[np.bool_]) -> tuple[int, float, float]:
    """The object's area, mean row and mean column."""
    columns, rows = (cv2.reduce(mask.view(np.uint8), axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel() for axis in (0, 1))
    area = int(rows.sum())
    return area, int(rows @ np.arange(len(rows))) / area, int(columns @ np.arange(len(columns))) / area


def _add_counts(counts: NDArray[np.int64], levels: NDArray[np.uint8], where: NDArray[np.uint8] | None = None) -> None:
    if levels.size > _EXACT_COUNT:
        axis = int(np.argmax(levels.shape))
        halves = np.array_split(levels, 2, axis)
        for index, half in enumerate(halves):
            _add_counts(counts, half, None if where is None else np.array_split(where, 2, axis)[index])
    elif levels.size:
        counts += cv2.calcHist([levels], [0], where, [LEVELS], [0, LEVELS]).ravel().astype(np.int64)
