"""Pictures made from a uint8 RGB photo and its uint8 probability map. `alpha` is the photo's own opacity."""

import math

import cv2
import numpy as np

from cod_jax.inference.objects import FoundObject
from input_pipeline.views import part

TINT = (255, 40, 90)
OUTLINE = (255, 255, 255)

PHOTO_SIDE, CLIP_SIDE = 1920, 1280
"""The longest side of an overlay, which is only for looking at."""

_STRENGTH = 0.45


def binary(mask: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """255 where the probability is `threshold` or more."""
    return cv2.threshold(mask, math.ceil(255 * threshold) - 1, 255, cv2.THRESH_BINARY)[1]


def cutout(image: np.ndarray, mask: np.ndarray, alpha: np.ndarray | None = None) -> np.ndarray:
    """The object as RGBA, nowhere more opaque than the photo."""
    return _with_opacity(image, mask if alpha is None else cv2.multiply(mask, alpha, scale=1 / 255))


def crop(image: np.ndarray, found: FoundObject, alpha: np.ndarray | None = None) -> np.ndarray:
    """One object on its own, as RGBA at the size of its box."""
    box = (found.y, found.y + found.height, found.x, found.x + found.width)
    return cutout(part(image, box), found.mask * np.uint8(255), None if alpha is None else part(alpha, box))


def overlay(
    image: np.ndarray, mask: np.ndarray, alpha: np.ndarray | None = None, side: int = PHOTO_SIDE, threshold: float = 0.5
) -> np.ndarray:
    """The photo as RGB, no longer than `side`, with the object tinted and outlined. What is transparent is white."""
    image = shrunk(image if alpha is None else on_white(image, alpha), side)
    mask = shrunk(mask, side)
    picture = image.copy()
    x, y, width, height = cv2.boundingRect(cv2.threshold(mask, 1, 255, cv2.THRESH_BINARY)[1])  # A 1 tints nothing.
    if width:
        box = (y, y + height, x, x + width)
        weight, tint = part(mask, box) * np.float32(_STRENGTH / 255), np.full((height, width, 3), TINT, np.uint8)
        part(picture, box)[:] = cv2.blendLinear(part(image, box), tint, 1 - weight, weight)
    contours, _ = cv2.findContours(binary(mask, threshold), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, contours, -1, OUTLINE, max(1, max(mask.shape) // 500))
    return picture


def shrunk(picture: np.ndarray, side: int) -> np.ndarray:
    """No longer than `side`. It is halved while it can be, which is several times quicker than other averaging."""
    scale = min(1, side / max(picture.shape[:2]))
    width, height = (max(1, round(length * scale)) for length in picture.shape[1::-1])
    while picture.shape[1] >= 2 * width and picture.shape[0] >= 2 * height:
        even = picture[: picture.shape[0] & ~1, : picture.shape[1] & ~1]
        picture = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return picture if picture.shape[:2] == (height, width) else cv2.resize(picture, (width, height))


def on_white(image: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return 255 - cv2.multiply(255 - image, cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB), scale=1 / 255)


def _with_opacity(image: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """RGBA. Fully transparent pixels are blanked, so that the file does not carry them along unseen."""
    picture = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    picture[..., 3] = opacity
    picture *= (opacity > 0)[..., None]
    return picture
