"""What a search found in one photo. It is kept small, and drawn at the photo's size only when asked for."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from cod_jax.inference.batching import Logits
from input_pipeline.preprocessing import to_probability
from input_pipeline.views import Box, part, rescaled

SKETCH_PIXELS = 2**20
_FEATHER = 0.08


class Patch(NamedTuple):
    """Logits, at any resolution, that cover a box of the photo."""

    box: Box
    logits: Logits


@dataclasses.dataclass(frozen=True)
class Output:
    """The logits of the whole photo, the closer `patches` that take their place, and how many `looks` all that took.

    `trust` multiplies the probabilities.
    """

    logits: Logits
    image_shape: tuple[int, ...]
    patches: tuple[Patch, ...] = ()
    looks: int = 1
    trust: float = 1.0

    def probability(self, name: str = "mask") -> np.ndarray:
        """Float32, at the photo's size."""
        probability = to_probability(self.drawn(self.image_shape, name))
        if self.trust < 1:
            probability *= self.trust
        return probability

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Output":
        """With a linear change made to all of the mask's logits."""
        patches = tuple(Patch(box, logits | {"mask": change(logits["mask"])}) for box, logits in self.patches)
        return dataclasses.replace(self, logits=self.logits | {"mask": change(self.logits["mask"])}, patches=patches)

    def sketch(self) -> np.ndarray:
        """The mask's logits in the photo's proportions, at no more than a megapixel."""
        scale = min(1, math.sqrt(SKETCH_PIXELS / math.prod(self.image_shape[:2])))
        return self.drawn(tuple(max(1, round(side * scale)) for side in self.image_shape[:2]))

    def drawn(self, shape: tuple[int, ...], name: str = "mask") -> np.ndarray:
        canvas = resized(self.logits[name], shape)
        for box, logits in self.patches:
            under = part(canvas, rescaled(box, self.image_shape, shape))
            change = resized(logits[name], under.shape)
            change -= under
            change *= _fading(under.shape[0], box[0] > 0, box[1] < self.image_shape[0])[:, None]
            change *= _fading(under.shape[1], box[2] > 0, box[3] < self.image_shape[1])
            under += change
        return canvas


def resized(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(values, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR)


def _fading(length: int, at_start: bool, at_end: bool) -> np.ndarray:
    """A patch's weight along one axis. It fades out towards an edge that lies inside the photo, to leave no seam."""
    ramp = np.minimum((np.arange(length, dtype=np.float32) + 0.5) / (_FEATHER * length), 1)
    return np.minimum(ramp if at_start else np.ones_like(ramp), ramp[::-1] if at_end else 1)
