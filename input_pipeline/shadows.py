"""CAMO-UNet's shadow step: a classical detector, and relighting of what it finds."""

import cv2
import numpy as np

DARKNESS = 0.6
CHROMATICITY_TOLERANCE = 0.08
MAX_GAIN = 2.5


def _blur(x: np.ndarray, share: float) -> np.ndarray:
    size = 2 * round(share * max(x.shape[:2])) + 1
    return cv2.blur(x, (size, size))


def find_shadows(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels are in shadow, and the gain that would light each like its surroundings.

    A shadow is much darker than its surroundings but has their chromaticity; a dark object of another colour is none.
    """
    pixels = image.astype(np.float32) + 1
    local, around = _blur(pixels, 0.005), _blur(pixels, 0.25)
    local_light, around_light = local.sum(-1, keepdims=True), around.sum(-1, keepdims=True)
    difference = np.abs(local / local_light - around / around_light).max(-1)
    gain = (around_light / local_light)[..., 0]
    return (gain > 1 / DARKNESS) & (difference < CHROMATICITY_TOLERANCE), np.minimum(gain, MAX_GAIN)


def relight(image: np.ndarray) -> np.ndarray:
    """A uint8 RGB image with its shadows brightened. The gain is smooth, so their texture survives."""
    shadow, gain = find_shadows(image)
    smooth_gain = _blur(np.where(shadow, gain, 1).astype(np.float32), 0.01)
    return np.clip(np.rint(image * smooth_gain[..., None]), 0, 255).astype(np.uint8)
