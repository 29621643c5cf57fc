"""A run's record of its training photos, and finding them again among the photos that it is tested on.

The record holds each photo's `repeats.thumbnail`, with no name or path. Halving their side would lose a tenth of the
slightly cropped copies that `cod check` finds.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from cod_jax.checking.repeats import THUMBNAIL_SIZE, find_repeats


def record_of(thumbnails: Iterable[np.ndarray]) -> np.ndarray:
    """uint8 (N, S, S)."""
    return np.array(list(thumbnails), np.uint8).reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE)


def find_trained_on(record: np.ndarray, thumbnails: Sequence[np.ndarray]) -> dict[int, int]:
    """The index of each thumbnail that repeats a photo of the record, with the index of the most similar such photo."""
    known = len(record)
    repeats = find_repeats(np.concatenate([record, record_of(thumbnails)]), known) if known else []
    repeats.sort(key=lambda repeat: repeat.similarity)
    return dict(sorted({repeat.second - known: repeat.first for repeat in repeats}.items()))
