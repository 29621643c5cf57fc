"""What a sampled mask has to say about its dataset: its values, those along its frame, and any that are in doubt."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from input_pipeline.drawings import FAINT, HALF, Drawing, Value, distances, packed, tally, unpacked

_VOIDS = (*range(250, 256), 65535)
_REACH = np.ones((7, 7), np.uint8)  # Across the blur between a band and what it borders.


class Traits(NamedTuple):
    """What is kept of a sampled mask."""

    shares: dict[Value, float]  # Of all pixels.
    frame: dict[Value, float]  # Of the pixels along its four sides.
    dark: set[Value]
    void: Value | None
    outline: Value | None
    continuous: bool  # Whether no level of grey is common, as in a photo.
    noise: bool  # Whether it is black but for faint noise.
    crisp: bool
    in_memory: bool


def traits_of(drawing: Drawing, in_memory: bool, is_boolean: bool) -> Traits:
    drawing, outline = with_soft_outline(drawing)
    values, pixels = list(drawing.drawn), drawing.pixels
    sides = _sides(pixels)
    if drawing.crisp:
        keys, counts = tally(packed(sides))
        on_sides = unpacked(keys, sides)
    else:
        keys, counts = tally(dataclasses.replace(drawing, pixels=sides).nearest(values))
        on_sides = [values[key] for key in keys]
    frame = _shares({0: 1} if is_boolean else dict(zip(on_sides, counts.tolist(), strict=True)))
    continuous = noise = False
    if not drawing.crisp:
        levels = np.bincount(drawing.grey().ravel(), minlength=256)
        continuous = bool(np.convolve(levels, np.ones(9), "same").max() < 0.25 * levels.sum())
        noise = values == [0] and bool(levels[1:].any())
    elif len(values) > 2:
        outline = _outline(drawing, max(frame, key=frame.__getitem__))
    dark = {value for value in values if drawing.brightness(value) <= HALF}
    shares = _shares(drawing.drawn)
    return Traits(shares, frame, dark, void_in(drawing), outline, continuous, noise, drawing.crisp, in_memory)


def void_in(drawing: Drawing) -> Value | None:
    """The value by which label maps mark pixels to ignore: one at the top, far from the labels; or a negative."""
    numbers = sorted(value for value in drawing.drawn if isinstance(value, int) and value != 0)
    if not numbers or numbers[0] < 0:
        return numbers[0] if numbers else None
    top = numbers[-1]
    is_label = numbers[0] < (top if drawing.paletted or top > 255 else FAINT)
    return top if top in _VOIDS and is_label and top - 1 not in numbers and drawing.pixels.ndim == 2 else None


def _outline(drawing: Drawing, background: Value) -> Value | None:
    """The value that lies as a band between the background and all the others, as in a trimap."""
    keys = packed(drawing.pixels)
    neighbours = [(keys[1:], keys[:-1]), (keys[:, 1:], keys[:, :-1])]
    changes = [(first[first != second], second[first != second]) for first, second in neighbours]
    first, second = (np.concatenate([change[side] for change in changes]) for side in (0, 1))
    distinct = tally(keys)[0]
    value_of = dict(zip(distinct.tolist(), unpacked(distinct, drawing.pixels), strict=True))
    outside = next((key for key, value in value_of.items() if value == background), None)
    touching = np.concatenate([first[second == outside], second[first == outside]])
    if not touching.size:
        return None
    candidates, counts = tally(touching)
    band, outer = candidates[counts.argmax()], counts.max()
    inner = np.count_nonzero((first == band) | (second == band)) - outer
    return value_of[int(band)] if 2 * inner > outer and inner > 3 * (touching.size - outer) else None


def with_soft_outline(drawing: Drawing) -> tuple[Drawing, Value | None]:
    """`_outline` for a mask that was resized or saved as JPEG, and the drawing with that value among those drawn.

    Such a band is mostly too narrow to hold a flat patch. Unlike a soft edge, it is of one tone from side to side.
    """
    if drawing.crisp or len(drawing.drawn) < 2:
        return drawing, None
    pixels = cv2.medianBlur(drawing.pixels, 3)
    areas = {value: distances(pixels, value) < FAINT for value in drawing.drawn}
    *others, background = sorted(areas, key=lambda value: np.count_nonzero(_sides(areas[value])))
    tones, counts = np.unique(packed(pixels)[~np.logical_or.reduce(list(areas.values()))], return_counts=True)
    for value in others + unpacked(tones[counts.argsort()[-1:]], pixels):  # And the commonest of the other tones.
        if not (within := [areas[other] for other in others if other != value]):
            continue
        even = distances(pixels, value) < (FAINT if pixels.ndim == 3 else FAINT // 2)
        band = cv2.morphologyEx(even.view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8)) > 0
        outside, inside = areas[background], np.logical_or.reduce(within)
        if _is_lined(outside, band, inside) and _is_lined(inside, band, outside):
            return dataclasses.replace(drawing, drawn={value: int(even.sum()), **drawing.drawn}), value
    return drawing, None


def _is_lined(area: np.ndarray, band: np.ndarray, beyond: np.ndarray) -> bool:
    rim = (cv2.dilate(area.view(np.uint8), _REACH) > 0) & ~area
    return bool(np.count_nonzero(rim & band) > max(np.count_nonzero(rim) / 3, np.count_nonzero(rim & beyond)))


def are_graded(shown: list[Traits]) -> bool:
    """Whether each mask reaches white, and one has fractions k/n of it with gaps, which numbered objects lack."""
    if not all(255 in mask.shares and all(isinstance(value, int) for value in mask.shares) for mask in shown):
        return False
    for mask in shown:
        levels = np.array([value for value in mask.shares if value != 0]) / 255
        fits = (n for n in range(2, 13) if np.abs(levels * n - np.rint(levels * n)).max() <= n / 255)
        if 4 <= len(levels) < next(fits, 0) and levels.min() < 0.5:
            return True
    return False


def _sides(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])[None]


def _shares(counts: Mapping[Value, int]) -> dict[Value, float]:
    total = sum(counts.values())
    return {value: count / total for value, count in counts.items()}
