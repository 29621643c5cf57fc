"""Finding the same photo twice, though resized, re-encoded, mirrored or slightly cropped.

Coarse spectra propose a few candidates for each photo. Each candidate is then aligned with it and compared patch by
patch, which tells a copy from another frame of the same video, where the background agrees and the animal has moved.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

THUMBNAIL_SIZE = 48

_FREQUENCIES = 8
_MIN_SPECTRUM_SIMILARITY = 0.8
_MAX_CANDIDATES = 8  # For each photo, so that a folder of identical frames costs linear time, not quadratic.
_BLOCK = 256  # Rows of the similarity matrix in memory at once: 40 MB at 40,000 photos.
_MIN_CORRELATION = 0.95
_MAX_PATCH_DIFFERENCE = 0.5  # In standard deviations of the photo.
_PATCH = (4, 4)


class Repeat(NamedTuple):
    """Two thumbnails' indices, earlier first, and their correlation once aligned."""

    first: int
    second: int
    similarity: float
    mirrored: bool


def thumbnail(image: np.ndarray) -> np.ndarray:
    """All that is kept of an RGB photo: a small grey square."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)


def find_repeats(thumbnails: np.ndarray, known: int = 0) -> list[Repeat]:
    """The pairs that show one photo, among uint8 thumbnails (N, S, S). Blank ones match nothing.

    With `known`, only pairs of one of the first so many thumbnails and one of the rest are looked for.
    """
    repeats: dict[tuple[int, int], Repeat] = {}
    spectra = _spectra(thumbnails)
    for mirrored in (False, True):
        queries = _spectra(thumbnails[known:, :, ::-1]) if mirrored else spectra[known:]
        for first, second in _candidates(spectra[: known or None], queries, known):
            similarity = _similarity(thumbnails[first], thumbnails[second, :, :: -1 if mirrored else 1])
            if similarity >= _MIN_CORRELATION:
                repeats.setdefault((first, second), Repeat(first, second, similarity, mirrored))
    return sorted(repeats.values())


def _spectra(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors of low DCT coefficients, weighted by frequency so that a shared sky or horizon counts little."""
    weights = np.hypot(*np.mgrid[:_FREQUENCIES, :_FREQUENCIES])
    spectra = np.zeros((len(thumbnails), weights.size), np.float32)
    for spectrum, pixels in zip(spectra, thumbnails, strict=True):
        weighted = (cv2.dct(pixels.astype(np.float32))[:_FREQUENCIES, :_FREQUENCIES] * weights).ravel()
        if (length := np.linalg.norm(weighted)) > 1:
            spectrum[:] = weighted / length
    return spectra


def _candidates(spectra: np.ndarray, queries: np.ndarray, offset: int) -> Iterator[tuple[int, int]]:
    """For each query, the nearest few of the spectra before it. The first query has the index `offset`."""
    for start in range(0, len(queries), _BLOCK):
        block = queries[start : start + _BLOCK] @ spectra[: offset + start + _BLOCK].T
        for second, row in enumerate(block, offset + start):
            near = np.flatnonzero(row[:second] >= _MIN_SPECTRUM_SIMILARITY)
            for first in near[np.argsort(-row[near], kind="stable")[:_MAX_CANDIDATES]]:
                yield int(first), second


def _similarity(first: np.ndarray, second: np.ndarray) -> float:
    """How well two thumbnails agree as they are, or failing that once aligned."""
    fixed, moving = (cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 0.8) for pixels in (first, second))
    if (agreement := _agreement(fixed, moving)) >= _MIN_CORRELATION:
        return agreement
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)
    try:
        _, warp = cv2.findTransformECC(fixed, moving, np.eye(2, 3, dtype=np.float32), cv2.MOTION_AFFINE, stop)
    except cv2.error:  # How OpenCV says that the two do not align.
        return 0.0
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return _agreement(fixed, cv2.warpAffine(moving, warp, fixed.shape, flags=flags, borderValue=(np.nan,)))


def _agreement(fixed: np.ndarray, aligned: np.ndarray) -> float:
    """The correlation where `aligned` is not NaN, or 0 if any patch clearly differs."""
    overlap = np.isfinite(aligned)
    if overlap.mean() < 0.5:
        return 0.0
    difference = np.zeros_like(fixed)
    difference[overlap] = _standardised(fixed[overlap]) - _standardised(aligned[overlap])
    if cv2.blur(np.abs(difference), _PATCH).max() > _MAX_PATCH_DIFFERENCE:
        return 0.0
    return 1 - float(np.mean(difference[overlap] ** 2)) / 2


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / max(values.std(), 1e-6)
