"""Object-free crops, which teach a model that a scene may hold nothing."""

import cv2
import numpy as np

from input_pipeline.views import Box

GRID = 32
MIN_AREA = 0.15
MAX_ASPECT = 2.5


def empty_box(photo_shape: tuple[int, ...], mask: np.ndarray) -> Box | None:
    """The largest part of the photo, on a coarse grid, that stays a cell away from the object. None if too small."""
    cells = cv2.resize(mask.astype(np.float32), (GRID, GRID), interpolation=cv2.INTER_AREA) > 0
    occupied = cv2.dilate(cells.astype(np.uint8), np.ones((3, 3), np.uint8))
    sums = np.asarray(cv2.integral(occupied))
    top, bottom, left, right = np.ogrid[: GRID + 1, : GRID + 1, : GRID + 1, : GRID + 1]
    free = sums[bottom, right] - sums[top, right] == sums[bottom, left] - sums[top, left]
    height, width = photo_shape[:2]
    tall, wide = np.maximum(bottom - top, 0) * height, np.maximum(right - left, 0) * width
    areas = np.where(free & (tall <= MAX_ASPECT * wide) & (wide <= MAX_ASPECT * tall), tall * wide, 0)
    if areas.max() < MIN_AREA * height * width * GRID**2:
        return None
    corners = np.array(np.unravel_index(areas.argmax(), areas.shape)) * [height, height, width, width] // GRID
    box = tuple(corners.tolist())
    return box if box[0] < box[1] and box[2] < box[3] else None
