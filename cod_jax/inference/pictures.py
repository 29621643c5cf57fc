"""Pictures made from a uint8 RGB photo and its uint8 probability map."""

import cv2
import numpy as np

TINT = (255, 40, 90)
OUTLINE = (255, 255, 255)


def binary(mask: np.ndarray) -> np.ndarray:
    """255 where the probability is 0.5 or more."""
    return cv2.threshold(mask, 127, 255, cv2.THRESH_BINARY)[1]


def cutout(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """RGBA. Fully transparent pixels are blanked, so the file does not carry the background along unseen."""
    return np.dstack([image * (mask > 0)[..., None], mask])


def overlay(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The photo with the object tinted and outlined."""
    weight = mask.astype(np.float32) * (0.45 / 255)
    picture = cv2.blendLinear(image, np.full_like(image, TINT), 1 - weight, weight)
    contours, _ = cv2.findContours(binary(mask), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(picture, contours, -1, OUTLINE, max(1, max(mask.shape) // 500))
