"""The one way from a photo to a network's input, and from its logits to a saved map."""

import dataclasses

import cv2
import numpy as np
from PIL import Image

from input_pipeline.shadows import relight


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Part of a saved model, so prediction repeats what training did.

    Attributes:
        size: The height and width of the network's input, or one number for both.
        keep_aspect: Whether the photo is padded with black to that shape, or squashed to it.
        grayscale: Whether the network sees one channel.
        relight_shadows: Whether shadows are found and brightened.
    """

    size: int | tuple[int, int]
    keep_aspect: bool = False
    grayscale: bool = False
    relight_shadows: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        return height, width, 1 if self.grayscale else 3

    def _window(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Where a photo of this shape lies in the input."""
        height, width = size = self.shape[:2]
        if self.keep_aspect:
            filled = 0 if shape[0] * width >= shape[1] * height else 1  # The axis that needs no padding.
            height, width = (max(1, round(side * size[filled] / shape[filled])) for side in shape[:2])
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        return slice(top, top + height), slice(left, left + width)

    def image(self, image: np.ndarray) -> np.ndarray:
        """uint8 (H, W, 3) -> uint8 `self.shape`."""
        result = np.zeros(self.shape, np.uint8)
        window = result[self._window(image.shape)]
        image = _resample(image, window.shape)
        if self.relight_shadows:
            image = relight(image)
        window[:] = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] if self.grayscale else image
        return result

    def mask(self, mask: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
        """A boolean mask, at any size -> uint8 coverage at the input's size, in line with its image."""
        result = np.zeros(self.shape[:2], np.uint8)
        window = result[self._window(image_shape)]
        window[:] = _resample(mask.astype(np.uint8) * 255, window.shape)
        return result

    def unpadded(self, values: np.ndarray, image_shape: tuple[int, ...]) -> np.ndarray:
        """Of a map at the input's size, the part that covers the photo."""
        return values[self._window(image_shape)]


def to_probability(logits: np.ndarray) -> np.ndarray:
    """The sigmoid, in place, so that it needs no second photo-sized array. Through tanh it cannot overflow."""
    logits *= 0.5
    np.tanh(logits, out=logits)
    logits += 1
    logits *= 0.5
    return logits


def quantise(probability: np.ndarray) -> np.ndarray:
    """Probabilities -> the nearest of 256 levels, with no stretching."""
    return cv2.convertScaleAbs(probability, alpha=255)


def _resample(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Bilinear, and antialiased when shrinking, as in PyTorch's data loaders."""
    return np.asarray(Image.fromarray(array).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))
