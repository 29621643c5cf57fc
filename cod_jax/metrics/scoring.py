"""Scoring what a user has: folders, files, arrays, or sequences of them."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cod_jax.console import progress_bar
from cod_jax.metrics.image import ImageScores, score_image
from cod_jax.metrics.sheet import ScoreSheet, Summary
from input_pipeline.errors import UserError
from input_pipeline.folders import pair_folders
from input_pipeline.images import Source, read_map, read_mask
from input_pipeline.parallel import thread_map

Maps = Source | Iterable[Source]
_Pair = tuple[str, Source, Source]

_CHANNEL_COUNTS = (1, 3, 4)
_SMALL_IMAGE = 65_536  # Pixels. Below this, threads lose more by passing the GIL to and fro than they gain.


def score(predictions: Maps, masks: Maps) -> Summary:
    """Scores predictions against ground-truth masks, and returns what `cod score --json` prints.

    Both are folders (paired by name), or single images, or iterables of images (paired in order). An image is a path,
    a PIL image or an array: uint8, boolean, or floats in [0, 1]. An (N, H, W) array counts as N images.

    >>> mask = np.eye(8, dtype=bool)
    >>> score(0.9 * mask, mask)["iou"]
    1.0
    """
    return score_sheet(predictions, masks).summary()


def score_sheet(predictions: Maps, masks: Maps, *, method: str = "", dataset: str = "") -> ScoreSheet:
    """Like `score`, but returns the sheet, which also has the curves and each image's scores, and can be saved."""
    sheet = ScoreSheet(method, dataset)
    for role, maps in (("predictions", predictions), ("masks", masks)):
        if isinstance(maps, str | os.PathLike):
            if not os.path.exists(maps):
                raise UserError(f"{maps} does not exist. Give a folder of {role}, or one image file.")
            sheet.sources[role] = os.path.abspath(maps)

    pairs, total = _pairs(predictions, masks)
    with progress_bar() as bar:
        task = bar.add_task("Scoring", total=total)
        for key, image_scores in _score_pairs(iter(pairs)):
            sheet.add(key, image_scores)
            bar.advance(task)
    if not sheet.rows and not sheet.empty_rows:
        raise UserError("There is nothing to score. Give at least one prediction and its mask.")
    return sheet


def _score_pairs(pairs: Iterator[_Pair]) -> Iterator[tuple[str, ImageScores]]:
    """On one thread for as long as the images are small, and from then on on all cores."""
    pixels = 0
    for count, pair in enumerate(pairs, 1):
        key, image_scores = _score_pair(pair)
        yield key, image_scores
        pixels += image_scores.pixels
        if pixels > count * _SMALL_IMAGE:
            yield from thread_map(_score_pair, pairs)


def _score_pair(pair: _Pair) -> tuple[str, ImageScores]:
    key, prediction, mask = pair
    return key, score_image(read_map(prediction), read_mask(mask))


def _pairs(predictions: Any, masks: Any) -> tuple[Iterable[_Pair], int | None]:
    """The pairs, and their number if it can be known without using them up."""
    folders = [maps for maps in (predictions, masks) if isinstance(maps, str | os.PathLike) and os.path.isdir(maps)]
    if len(folders) == 2:
        pairs = pair_folders(predictions, masks, every_mask=True)
        return pairs, len(pairs)
    if folders:
        raise UserError(f"{folders[0]} is a folder, and the other side is not. Give two folders, or two files.")
    predictions, masks = _images(predictions, "predictions"), _images(masks, "masks")
    total = len(masks) if isinstance(masks, Sized) else None
    if total is not None and isinstance(predictions, Sized) and len(predictions) != total:
        raise UserError(f"Got {len(predictions)} predictions and {total} masks. Give one prediction for each mask.")
    return _in_order(predictions, masks), total


def _images(maps: Any, role: str) -> Iterable[Any]:
    """One image, a stack of images or an iterable of them, as an iterable."""
    if isinstance(maps, str | os.PathLike | Image.Image):
        return [maps]
    if hasattr(maps, "__array__"):
        array = np.asarray(maps)
        if array.dtype.kind in "OU":  # Paths, or images of several sizes.
            return array.tolist()
        return array if array.ndim > 3 or (array.ndim == 3 and array.shape[2] not in _CHANNEL_COUNTS) else [array]
    if not isinstance(maps, Iterable) or isinstance(maps, set | frozenset | dict):
        raise UserError(f"Cannot score a {type(maps).__name__} as {role}. Give a folder, an image, or a list of them.")
    return maps


def _in_order(predictions: Iterable[Any], masks: Iterable[Any]) -> Iterator[_Pair]:
    missing = object()
    for index, pair in enumerate(itertools.zip_longest(predictions, masks, fillvalue=missing)):
        prediction, mask = pair
        if prediction is missing or mask is missing:
            short = "predictions" if prediction is missing else "masks"
            raise UserError(f"The {short} ran out after {index}. Give one prediction for each mask.")
        key = Path(prediction).stem if isinstance(prediction, str | os.PathLike) else str(index)
        yield key, _detached(prediction), _detached(mask)


def _detached(image: Any) -> Source:
    """Copies what is in memory: it is scored later, on a thread, and a generator may reuse or close it by then."""
    if isinstance(image, Image.Image):
        return image.copy()
    return np.asarray(image).copy() if hasattr(image, "__array__") else image
