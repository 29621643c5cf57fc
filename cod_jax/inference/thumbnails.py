"""The gallery's picture of a photo or frame: a close view of what was found, outlined, in two sizes."""

import io
import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from cod_jax.inference.objects import Detection, FoundObject
from cod_jax.inference.pictures import shrunk
from input_pipeline.views import Box, part

LEAST_PRESENCE = 0.1
"""A picture with no object is still worth a look if its presence is this high."""

_SIZES = ((256, 60), (112, 35))  # The longest side and WebP's quality, of the large picture and of the small one.
_OUTLINE = (255, 240, 0)  # Bright, since WebP keeps brightness sharper than colour.
_ASPECT = 4 / 3
_CONTEXT = 1.4  # How much larger the view is than the objects' extent.
_RIFF_HEADER = 8
_SUBPIXEL_BITS = 4


def thumbnail(rgb: np.ndarray, detection: Detection) -> bytes:
    """Two WebP files, one after the other, or nothing for a picture that the gallery leaves out."""
    if not detection.objects and (detection.presence or 0) < LEAST_PRESENCE:
        return b""
    top, _, left, _ = view = _view(detection.objects, *rgb.shape[:2])
    picture = part(rgb, view)
    extent, encoded = max(picture.shape[:2]), io.BytesIO()
    for side, quality in _SIZES:
        picture = shrunk(picture, side)
        scale = max(picture.shape[:2]) / extent
        pieces = ((piece - (left, top)) * scale - 0.5 for found in detection.objects for piece in found.outline)
        lines = [np.rint(piece * 2**_SUBPIXEL_BITS).astype(np.int32) for piece in pieces]
        drawn = cv2.polylines(picture.copy(), lines, True, _OUTLINE, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
        Image.fromarray(drawn).save(encoded, "WEBP", quality=quality, method=2)
    return encoded.getvalue()


def sizes_of(both: bytes) -> tuple[bytes, bytes]:
    """The large and the small file of a `thumbnail`. A WebP file begins by stating its length."""
    end = _RIFF_HEADER + int.from_bytes(both[4:_RIFF_HEADER], "little")
    return both[:end], both[end:]


def _view(objects: Sequence[FoundObject], height: int, width: int) -> Box:
    """The objects and their surroundings. A small animal could not be seen in a thumbnail of the whole photo."""
    if not objects:
        return 0, height, 0, width
    top, bottom = min(one.y for one in objects), max(one.y + one.height for one in objects)
    left, right = min(one.x for one in objects), max(one.x + one.width for one in objects)
    across = max(_SIZES[0][0], _CONTEXT * max(right - left, (bottom - top) * _ASPECT))
    return *_span((top + bottom) / 2, across / _ASPECT, height), *_span((left + right) / 2, across, width)


def _span(middle: float, length: float, limit: int) -> tuple[int, int]:
    whole = min(math.ceil(length), limit)
    start = min(max(0, round(middle - whole / 2)), limit - whole)
    return start, start + whole
