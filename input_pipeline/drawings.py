"""What one mask shows: the values that someone drew in it, as apart from soft edges and compression noise.

Which of those values are the object is a question for the whole dataset, which `masks` answers.
"""

import dataclasses
from typing import Any

import cv2
import numpy as np
from PIL import Image

from input_pipeline.depth import to_8_bits
from input_pipeline.image_files import name_of, unreadable
from input_pipeline.images import alpha_or_colour, decoded, has_label_palette, in_mode

FAINT = 32  # Within this distance of a drawn value, a soft mask's pixel is that value with noise.
HALF = 128  # PySODMetrics and the MATLAB toolbox take `> 128` as foreground.

Value = int | tuple[int, int, int]
"""A grey level, a label or a palette's index; or a colour that is not a grey."""

_NEIGHBOURS = np.ones((3, 3), np.uint8)
_PATCH, _PATCH_NOISE = np.ones((5, 5), np.uint8), 10  # What counts as a flat patch in a soft mask.


@dataclasses.dataclass(frozen=True)
class Drawing:
    name: str
    pixels: np.ndarray  # Integers (H, W), or uint8 colours (H, W, 3).
    drawn: dict[Value, int]  # Each drawn value, and about how many pixels have it.
    crisp: bool  # Whether every pixel has exactly a drawn value.
    frames: int = 1
    paletted: Image.Image | None = None  # The image, if its indices or their colours are not what `pixels` holds.

    def grey(self) -> np.ndarray:
        if self.pixels.ndim == 3:
            return np.asarray(Image.fromarray(self.pixels).convert("L"))
        return self.pixels if self.pixels.dtype == np.uint8 else to_8_bits(self.pixels.astype(np.uint16), self.name)

    def brightness(self, value: Value) -> float:
        """As grey, from 0 to 255."""
        if isinstance(value, tuple):
            return float(np.dot(value, (0.299, 0.587, 0.114)))
        return value if self.pixels.dtype == np.uint8 else value / 257

    def nearest(self, values: list[Value]) -> np.ndarray:
        """For each pixel, the index of the value that it is closest to."""
        best, index = distances(self.pixels, values[0]), np.zeros(self.pixels.shape[:2], np.uint16)
        for number, value in enumerate(values[1:], 1):
            other = distances(self.pixels, value)
            index[other < best] = number
            np.minimum(best, other, out=best)
        return index


def read_drawing(source: Any) -> Drawing:
    """Decodes a mask of any kind: a file, a PIL image or an array."""
    samples, lossy, frames, _ = decoded(source)
    paletted = samples if isinstance(samples, Image.Image) and samples.mode == "P" else None
    labelled = paletted is not None and has_label_palette(paletted)
    pixels = np.asarray(paletted) if labelled else _pixels(samples, lossy, source)
    keys = packed(pixels)
    values, counts = tally(keys)
    crisp = labelled or (not lossy and _is_crisp(keys, values, counts, pixels.ndim == 3))
    if crisp:
        drawn = dict(zip(unpacked(values, pixels), counts.tolist(), strict=True))
    else:
        pixels = pixels if pixels.dtype == np.uint8 else to_8_bits(pixels.astype(np.uint16), source)
        drawn = _flat_values(pixels)
    keep = labelled or pixels.ndim == 3
    return Drawing(name_of(source, "the mask"), pixels, drawn, crisp, frames, paletted if keep else None)


def rgb(value: Value) -> tuple[int, int, int]:
    return value if isinstance(value, tuple) else (value, value, value)


def distance(first: Value, second: Value) -> int:
    """The largest difference in any channel."""
    return max(abs(a - b) for a, b in zip(rgb(first), rgb(second), strict=True))


def distances(pixels: np.ndarray, value: Value) -> np.ndarray:
    """Each uint8 pixel's `distance` from a value."""
    channels = np.moveaxis(pixels, -1, 0) if pixels.ndim == 3 else [pixels] * (3 if isinstance(value, tuple) else 1)
    levels = [np.uint8(min(level, 255)) for level in rgb(value)]
    return np.maximum.reduce([np.maximum(c, v) - np.minimum(c, v) for c, v in zip(channels, levels, strict=False)])


def packed(pixels: np.ndarray) -> np.ndarray:
    """One integer for each pixel."""
    if pixels.ndim == 2:
        return pixels
    return pixels[..., 0].astype(np.int32) << 16 | pixels[..., 1].astype(np.int32) << 8 | pixels[..., 2]


def unpacked(keys: np.ndarray, pixels: np.ndarray) -> list[Value]:
    """The values behind some of `packed(pixels)`."""
    if pixels.ndim == 2:
        return keys.tolist()
    return [key & 255 if key % 0x010101 == 0 else (key >> 16, key >> 8 & 255, key & 255) for key in keys.tolist()]


def tally(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with counts. Masks are long runs of one value, so only the runs are sorted."""
    flat = keys.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    heads, lengths = flat[starts], np.diff(starts, append=flat.size)
    if flat.dtype == np.uint8:
        counts = np.bincount(heads, lengths).astype(int)
        return np.flatnonzero(counts), counts[counts > 0]
    values, which = np.unique(heads, return_inverse=True)
    return values, np.bincount(which, lengths).astype(int)


def _pixels(samples: Image.Image | np.ndarray, lossy: bool, source: object) -> np.ndarray:
    if isinstance(samples, np.ndarray):
        samples = _whole_numbers(samples, source)
        if samples.ndim == 2:
            return samples
        samples = Image.fromarray(to_8_bits(samples, source))
    image = alpha_or_colour(samples)
    if image.mode not in ("1", "L"):
        red, green, blue = map(np.asarray, in_mode(image, "RGB").split())
        if max(cv2.absdiff(red, green).max(), cv2.absdiff(red, blue).max()) >= (FAINT if lossy else 1):
            return np.asarray(in_mode(image, "RGB"))
    return np.asarray(in_mode(image, "L"))


def _whole_numbers(array: np.ndarray, source: object) -> np.ndarray:
    """Masks keep 0/1 and 0/255 in wide types too, where scaling would erase them."""
    if array.dtype == bool:
        return np.where(array, np.uint8(1), np.uint8(0))
    if array.dtype.kind not in "iuf" or not np.isfinite([low := array.min(), high := array.max()]).all():
        raise unreadable(source, "a mask must hold finite numbers", "the mask array")
    if array.dtype.kind == "f" and high <= 1.001 and (array != np.rint(array)).any():
        return (to_8_bits(array, source) >= HALF) * np.uint8(255)
    kind = next((kind for kind in (np.uint8, np.uint16) if low >= 0 and high <= np.iinfo(kind).max), np.int64)
    return array.astype(kind, copy=False)


def _is_crisp(keys: np.ndarray, values: np.ndarray, counts: np.ndarray, coloured: bool) -> bool:
    """Whether the values between the lowest and the highest were drawn, and are not soft edges or noise."""
    top, between = int(values[-1]), int(counts[1:-1].sum())
    white = 255 if keys.dtype == np.uint8 else 65535
    if len(values) <= 2 or (not coloured and keys.dtype != np.uint8 and not white // 2 <= top <= white):
        return True
    if not coloured and top < 2 * FAINT:  # No edge fits here. Labels fill shapes, while noise changes at every pixel.
        left, right = keys[:, :-1], keys[:, 1:]
        return bool(3 * np.count_nonzero((left != right) & (left > 0) & (right > 0)) <= np.count_nonzero(keys))
    stands_out = counts[-1] >= min(between / 4, 8 * between / len(values))  # Numbered objects are all of a size.
    mostly_white = not coloured and top >= 0.98 * white and stands_out
    if mostly_white:
        halo = len(values) > 8 and values[-2] > 0.875 * white
        if halo or between < max(4, counts[-1] // 1000):  # Nearly white pixels around white; or a few stray pixels.
            return False
    # A pixel of a soft edge has a darker neighbour and a lighter one. A pixel of noise has no neighbour like itself.
    levels = keys.astype(np.float32) if coloured else keys
    drawn = (cv2.erode(levels, _NEIGHBOURS) == levels) | (cv2.dilate(levels, _NEIGHBOURS) == levels)
    around, (height, width) = np.pad(levels, 1), levels.shape
    twinned = np.zeros(levels.shape, bool)
    for row, column in set(np.ndindex(3, 3)) - {(1, 1)}:
        twinned |= around[row : row + height, column : column + width] == levels
    drawn &= twinned & (keys != values[0]) & (keys != top)
    return bool(np.count_nonzero(drawn) >= (0.95 if mostly_white else 0.7) * between)


def _flat_values(pixels: np.ndarray) -> dict[Value, int]:
    """The values that fill flat patches of a soft mask. With only one, the mark that differs from it most is added."""
    spread = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _PATCH)
    noise = _PATCH_NOISE * (3 if pixels.ndim == 3 else 1)  # JPEG keeps colour far more coarsely than brightness.
    flat = distances(spread, 0) <= noise
    keys = packed(pixels)
    values, counts = tally(keys)
    uneven, uneven_counts = tally(np.append(keys[~flat], values))  # Few pixels, and each value at least once.
    flat_counts = counts - uneven_counts + 1
    table = values.astype(np.uint8)[None]  # The distinct values, as an image of one row.
    if pixels.ndim == 3:
        table = np.dstack([uneven >> 16, uneven >> 8 & 255, uneven & 255]).astype(np.uint8)

    def value_at(index: np.intp) -> Value:
        (value,) = unpacked(values[[index]], pixels)
        return next((end for end in (0, 255) if distance(value, end) < FAINT), value)

    drawn: dict[Value, int] = {}
    while flat_counts.any():
        (apart,) = distances(table, *unpacked(values[[index := flat_counts.argmax()]], pixels))
        near = int(counts[apart < FAINT].sum())
        if 4 * flat_counts[apart <= noise // 2].sum() >= near:  # A slow gradient is flat too, at every level.
            drawn.setdefault(value_at(index), near)
        flat_counts[apart < FAINT] = 0
    if not drawn:
        drawn[value_at(counts.argmax())] = int(counts.max())
    if len(drawn) == 1:
        (apart,) = distances(table, *drawn)
        if apart.max() >= 2 * FAINT:
            drawn[value_at(apart.argmax())] = int(counts[apart > apart.max() // 2].sum())
    return drawn
