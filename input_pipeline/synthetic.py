"""Procedural camouflage: an object cut from a texture like its background's.

The two textures share their colours, mean and contrast, so no threshold on brightness or colour separates them.
Only the object's finer, differently oriented grain gives it away.
"""

import cv2
import numpy as np

VERSION = 1
SIZE = 128


def scene(seed: int, index: int) -> tuple[np.ndarray, np.ndarray]:
    """A uint8 (128, 128, 3) image and its boolean mask, a pure function of the arguments."""
    rng = np.random.default_rng([seed, index])
    mask = _blob(rng)
    grain, angle = rng.uniform(2.4, 3.4), rng.uniform(0, np.pi)
    background = _texture(rng, grain, angle)
    foreground = _texture(rng, grain * rng.uniform(0.45, 0.6), angle + rng.uniform(0.25, 0.75) * np.pi)
    pattern = np.where(mask, foreground, background) + 0.4 * _texture(rng, 20, angle)
    palette = rng.uniform(60, 170, 3) + np.linspace(-55, 55, 4)[:, None] + rng.normal(0, 12, (4, 3))
    image = np.stack([np.interp(pattern, np.linspace(-1.8, 1.8, 4), channel) for channel in palette.T], -1)
    return np.clip(image + rng.normal(0, 3, image.shape), 0, 255).astype(np.uint8), mask


def _texture(rng: np.random.Generator, grain: float, angle: float) -> np.ndarray:
    """Noise of mean 0 and variance 1, blurred to `grain` pixels and stretched along `angle`."""
    rows, columns = np.fft.fftfreq(SIZE)[:, None], np.fft.rfftfreq(SIZE)
    along = columns * np.cos(angle) + rows * np.sin(angle)
    across = rows * np.cos(angle) - columns * np.sin(angle)
    blur = np.exp(-2 * (np.pi * grain) ** 2 * ((1.4 * along) ** 2 + (across / 1.4) ** 2))
    noise = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((SIZE, SIZE))) * blur)
    return (noise - noise.mean()) / noise.std()


def _blob(rng: np.random.Generator) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    lobes = sum(rng.uniform(0, 0.45) / k * np.cos(k * angles + rng.uniform(0, 2 * np.pi)) for k in range(2, 7))
    radius = rng.uniform(0.15, 0.3) * np.add(1, lobes)
    outline = rng.uniform(0.25, 0.75, 2) + radius[:, None] * np.stack([np.cos(angles), np.sin(angles)], -1)
    return cv2.fillPoly(np.zeros((SIZE, SIZE), np.uint8), [np.rint(outline * SIZE).astype(np.int32)], (1,)) > 0
