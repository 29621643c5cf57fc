"""A model's record of its training photos, and finding them again among the photos that it is tested on.

The record is a uint8 array (N, SKETCH_SIZE, SKETCH_SIZE): a tiny grey sketch of each photo, with no name or path.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from cod_jax.checking.repeats import THUMBNAIL_SIZE, find_repeats

SKETCH_SIZE = 24


def record_of(thumbnails: Iterable[np.ndarray]) -> np.ndarray:
    """The record of the photos that have these `repeats.thumbnail`s."""
    sketches = [cv2.resize(pixels, (SKETCH_SIZE,) * 2, interpolation=cv2.INTER_AREA) for pixels in thumbnails]
    return np.array(sketches, np.uint8).reshape(-1, SKETCH_SIZE, SKETCH_SIZE)


def find_trained_on(record: np.ndarray, thumbnails: Sequence[np.ndarray]) -> dict[int, int]:
    """The index of each thumbnail that repeats a photo of the record, with that photo's index."""
    sketches = [*record, *record_of(thumbnails)]
    enlarged = np.array(
        [cv2.resize(sketch, (THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_CUBIC) for sketch in sketches]
    )
    repeats = sorted(find_repeats(enlarged), key=lambda repeat: repeat.similarity)
    return dict(sorted({b - len(record): a for a, b, *_ in repeats if a < len(record) <= b}.items()))
