"""Scoring what a user has: folders, files, arrays, or sequences of them."""

import functools
import itertools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cod_jax.console import progress_bar
from cod_jax.metrics.image import ImageScores, score_image
from cod_jax.metrics.sheet import ScoreSheet, Summary
from input_pipeline.arrays import as_array, detached, is_array, is_one_image
from input_pipeline.errors import UserError
from input_pipeline.folders import pair_folders
from input_pipeline.foreground import Foreground
from input_pipeline.images import Source, pixel_count, read_prediction
from input_pipeline.masks import SAMPLE, Meaning, folder_meaning
from input_pipeline.parallel import thread_map
from input_pipeline.specs import split_foreground

Maps = Source | Iterable[Source]
_Pair = tuple[str, Source, Source]

_SMALL_IMAGE = 65_536  # Pixels. Below this, threads lose more by passing the GIL to and fro than they gain.
_BYTES_PER_PIXEL = 24
_AHEAD = 30_000_000  # How many pixels of a generator's masks may be held, to judge what they mean.


class _Scored(NamedTuple):
    key: str
    scores: ImageScores
    above_one: bool
    as_faint: Callable[[], ImageScores] | None = None  # Set if it was scored as a mask of zeros and ones.


def score(predictions: Maps, masks: Maps, *, foreground: str | None = None) -> Summary:
    """Scores predictions against ground-truth masks, and returns what `cod score --json` prints.

    Both are folders (paired by name), or single images, or iterables of images (paired in order). An image is a path,
    a PIL image or any array-like: uint8, boolean, or floats in [0, 1]. An (N, H, W) or (N, 1, H, W) array counts
    as N images. `foreground` names the masks' values that are the object, as `::foreground=` after their path does.

    >>> mask = np.eye(8, dtype=bool)
    >>> score(0.9 * mask, mask)["iou"]
    1.0
    """
    return score_sheet(predictions, masks, foreground=foreground).summary()


def score_sheet(
    predictions: Maps, masks: Maps, *, method: str = "", dataset: str = "", foreground: str | None = None
) -> ScoreSheet:
    """Like `score`, but returns the sheet, which also has the curves and each image's scores, and can be saved."""
    sheet = ScoreSheet(method, dataset)
    foreground = None if foreground is None else str(foreground)
    if isinstance(masks, str | os.PathLike):
        masks, option = split_foreground(os.fspath(masks))
        foreground = option or foreground
    if foreground:
        sheet.sources["foreground"] = foreground
    for role, maps in (("predictions", predictions), ("masks", masks)):
        if isinstance(maps, str | os.PathLike):
            if not os.path.exists(maps):
                raise UserError(f"{maps} does not exist. Give a folder of {role}, or one image file.", maps)
            sheet.sources[role] = os.path.abspath(maps)

    pairs, total, meaning = _pairs(predictions, masks, foreground)
    with progress_bar() as bar:
        task = bar.add_task("Scoring", total=total)
        for key, image_scores in _settled(_score_pairs(iter(pairs), meaning), lambda: bar.advance(task), sheet):
            sheet.add(key, image_scores)
    if not sheet.rows and not sheet.empty_rows:
        raise UserError("There is nothing to score. Give at least one prediction and its mask.")
    return sheet


def _settled(
    results: Iterable[_Scored], advance: Callable[[], None], sheet: ScoreSheet
) -> Iterator[tuple[str, ImageScores]]:
    """Maps of zeros and ones are masks if no map of the set goes higher, and otherwise faint probabilities."""
    waiting: list[_Scored] = []
    graded = False
    for result in results:
        advance()
        waiting.append(result)
        graded = graded or result.above_one
        if graded:
            yield from ((one.key, one.as_faint() if one.as_faint else one.scores) for one in waiting)
            waiting.clear()
    if any(one.as_faint for one in waiting):
        sheet.sources["ones"] = "1"
    yield from ((one.key, one.scores) for one in waiting)


def _score_pairs(pairs: Iterator[_Pair], meaning: Meaning) -> Iterator[_Scored]:
    """On one thread for as long as the images are small, and from then on on all cores."""
    score_pair, pixels = functools.partial(_score_pair, meaning), 0
    for count, pair in enumerate(pairs, 1):
        yield (result := score_pair(pair))
        pixels += result.scores.pixels
        if pixels > count * _SMALL_IMAGE:
            yield from thread_map(score_pair, pairs, lambda pair: _BYTES_PER_PIXEL * max(map(pixel_count, pair[1:])))


def _score_pair(meaning: Meaning, pair: _Pair) -> _Scored:
    key, prediction, mask_source = pair
    (levels, ones), mask = read_prediction(prediction), meaning.read(mask_source)
    if ones is None or not ones.any():
        return _Scored(key, score_image(levels, mask), ones is None)
    faint, kept_ones, kept_mask = levels.max(), _kept(ones), _kept(mask)
    scores = score_image(ones * np.uint8(255), mask)
    return _Scored(key, scores, False, lambda: score_image(kept_ones() * faint, kept_mask()))


def _kept(mask: np.ndarray) -> Callable[[], np.ndarray]:
    """Holds a boolean array in a few kilobytes, since a generator cannot be asked for it again."""
    shape, size, data = mask.shape, mask.size, zlib.compress(np.packbits(mask).tobytes(), 1)
    return lambda: np.unpackbits(np.frombuffer(zlib.decompress(data), np.uint8), count=size).reshape(shape) > 0


def _pairs(predictions: Any, masks: Any, foreground: str | None) -> tuple[Iterable[_Pair], int | None, Meaning]:
    """The pairs, their number if it can be known without using them up, and what the masks mean."""
    where = masks if isinstance(masks, str) else "the masks"
    folders = [maps for maps in (predictions, masks) if isinstance(maps, str | os.PathLike) and os.path.isdir(maps)]
    if len(folders) == 2:
        files = pair_folders(predictions, masks, every_mask=True)
        return files, len(files), folder_meaning([mask for _, _, mask in files], where, foreground)
    if folders:
        problem = f"{folders[0]} is a folder, and the other side is not."
        raise UserError(f"{problem} Give two folders, or two files.", folders[0])
    predictions, masks = _images(predictions, "predictions"), _images(masks, "masks")
    total = len(masks) if isinstance(masks, Sized) else None
    if total is not None and isinstance(predictions, Sized) and len(predictions) != total:
        raise UserError(f"Got {len(predictions)} predictions and {total} masks. Give one prediction for each mask.")
    pairs = _in_order(predictions, masks)
    if isinstance(masks, Sequence):
        return pairs, total, folder_meaning(masks, where, foreground)
    if foreground:
        return pairs, total, Meaning(Foreground.parse(foreground))
    first: list[_Pair] = []
    pixels = 0
    while len(first) < SAMPLE and pixels < _AHEAD and (pair := next(pairs, None)):
        first.append(pair)
        pixels += pixel_count(pair[2])
    return itertools.chain(first, pairs), total, folder_meaning([mask for _, _, mask in first], where)


def _images(maps: Any, role: str) -> Iterable[Any]:
    """One image, a stack of images or an iterable of them, as an iterable."""
    if is_array(maps):
        maps = as_array(maps)
        if maps.dtype.kind in "OU":  # Paths, or images of several sizes.
            return maps.tolist()
        return [maps] if maps.ndim < 2 or is_one_image(maps) else list(maps)
    if is_one_image(maps):
        return [maps]
    if not isinstance(maps, Iterable) or isinstance(maps, set | frozenset | dict):
        raise UserError(f"Cannot score a {type(maps).__name__} as {role}. Give a folder, an image, or a list of them.")
    return maps


def _in_order(predictions: Iterable[Any], masks: Iterable[Any]) -> Iterator[_Pair]:
    missing: Any = object()
    pairs = itertools.zip_longest(map(detached, predictions), map(detached, masks), fillvalue=missing)
    for index, (prediction, mask) in enumerate(pairs):
        if prediction is missing or mask is missing:
            short = "predictions" if prediction is missing else "masks"
            raise UserError(f"The {short} ran out after {index}. Give one prediction for each mask.")
        yield Path(prediction).stem if isinstance(prediction, str | os.PathLike) else str(index), prediction, mask
