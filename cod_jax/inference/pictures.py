"""Pictures made from a uint8 RGB photo and its uint8 probability map. `alpha` is the photo's own opacity."""

import cv2
import numpy as np

TINT = (255, 40, 90)
OUTLINE = (255, 255, 255)

_STRIP_PIXELS = 2**20  # Blending needs 14 bytes a pixel, so a large photo is blended in strips.


def binary(mask: np.ndarray) -> np.ndarray:
    """255 where the probability is 0.5 or more."""
    return cv2.threshold(mask, 127, 255, cv2.THRESH_BINARY)[1]


def cutout(image: np.ndarray, mask: np.ndarray, alpha: np.ndarray | None = None) -> np.ndarray:
    """The object as RGBA, nowhere more opaque than the photo."""
    return _with_opacity(image, mask if alpha is None else cv2.multiply(mask, alpha, scale=1 / 255))


def overlay(image: np.ndarray, mask: np.ndarray, alpha: np.ndarray | None = None) -> np.ndarray:
    """The photo with the object tinted and outlined."""
    picture = np.empty(image.shape, np.uint8)
    rows = max(1, _STRIP_PIXELS // mask.shape[1])
    for strip in (slice(top, top + rows) for top in range(0, len(mask), rows)):
        weight = mask[strip].astype(np.float32) * (0.45 / 255)
        picture[strip] = cv2.blendLinear(image[strip], np.full_like(image[strip], TINT), 1 - weight, weight)
    contours, _ = cv2.findContours(binary(mask), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, contours, -1, OUTLINE, max(1, max(mask.shape) // 500))
    return picture if alpha is None else _with_opacity(picture, alpha)


def _with_opacity(image: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """RGBA. Fully transparent pixels are blanked, so that the file does not carry them along unseen."""
    picture = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    picture[..., 3] = opacity
    picture *= (opacity > 0)[..., None]
    return picture
