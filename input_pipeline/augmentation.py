"""Random changes to a training example. The image and its mask always move together."""

import dataclasses

import cv2
import numpy as np

from input_pipeline.settings import setting
from input_pipeline.views import flipped

_LUMA = np.array([0.299, 0.587, 0.114])


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The config's `augment` fields. Each amount is the largest change, drawn uniformly either way; 0 is off.

    Attributes:
        flip, vertical_flip: Mirror half of the examples.
        translate: A share of the side.
        rotate: Degrees.
        scale: Zoom in or out by up to a factor of 1 + `scale`.
        color: Brightness, contrast and saturation change by up to this share.
    """

    flip: bool = True
    vertical_flip: bool = False
    translate: float = setting(0.0, at_least=0, at_most=1)
    rotate: float = setting(0.0, at_least=0, at_most=360)
    scale: float = setting(0.0, at_least=0, at_most=10)
    color: float = setting(0.0, at_least=0, at_most=1)

    @property
    def only_flips(self) -> bool:
        return not (self.translate or self.rotate or self.scale or self.color)

    @property
    def views(self) -> list[int]:
        """The flips that can occur."""
        return [flip for flip in range(4) if (self.flip or not flip & 1) and (self.vertical_flip or not flip & 2)]

    def __call__(
        self, image: np.ndarray, mask: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """The changed uint8 image and mask, and the flip that was drawn."""
        views = self.views
        flip = views[rng.integers(len(views))]
        image, mask = flipped(image, flip), flipped(mask, flip)
        if self.color:
            image = self._recolor(image, rng)
        if self.translate or self.rotate or self.scale:
            matrix = self._draw_motion(mask.shape, rng)
            image, mask = (cv2.warpAffine(x, matrix, mask.shape[::-1]).reshape(x.shape) for x in (image, mask))
        return image, mask, flip

    def _draw_motion(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        sides = np.array(shape[::-1])
        angle, zoom = self.rotate * rng.uniform(-1, 1), (1 + self.scale) ** rng.uniform(-1, 1)
        matrix = np.array(cv2.getRotationMatrix2D(tuple((sides - 1) / 2), angle, zoom), float)
        matrix[:, 2] += np.rint(self.translate * sides * rng.uniform(-1, 1, 2))  # Whole pixels do not blur.
        return matrix

    def _recolor(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        brightness, contrast, saturation = 1 + self.color * rng.uniform(-1, 1, 3)
        channels = image.shape[-1]
        mix = saturation * np.eye(3) + (1 - saturation) * _LUMA if channels == 3 else np.eye(1)
        offset = np.full((channels, 1), (1 - contrast) * np.mean(cv2.mean(image)[:channels]))
        return cv2.transform(image, brightness * np.hstack([contrast * mix, offset])).reshape(image.shape)
