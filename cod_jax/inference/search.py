"""Searching one photo: which views of it the network is shown, and how their logits become one answer."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from cod_jax.inference.batching import Logits
from input_pipeline.preprocessing import Preprocessing


@dataclasses.dataclass(frozen=True)
class Output:
    """One photo's logits, at the network's size. A map of the photo's own size is made only when asked for."""

    logits: Logits
    image_shape: tuple[int, ...]
    preprocessing: Preprocessing

    def probability(self, name: str = "mask") -> np.ndarray:
        return self.preprocessing.probability(self.logits[name], self.image_shape)


@dataclasses.dataclass(frozen=True)
class Search:
    """Called with a uint8 (H, W, 3) photo, it finds the object.

    Attributes:
        preprocessing: Turns a view of any shape into an input of the network's one shape.
        logits: Runs the network on any number of inputs, batched with those of other photos.
        flip: Whether each view's logits are averaged with those of its mirror image.
    """

    preprocessing: Preprocessing
    logits: Callable[[Sequence[np.ndarray]], list[Logits]]
    flip: bool

    def __call__(self, photo: np.ndarray) -> Output:
        (whole,) = self.look([photo])
        return whole

    def look(self, views: Sequence[np.ndarray]) -> list[Output]:
        """One look at each view, which is the photo or a part of it."""
        inputs = [self.preprocessing.image(view) for view in views]
        if self.flip:
            both = self.logits([*inputs, *(image[:, ::-1] for image in inputs)])
            logits = list(map(_averaged, both[: len(views)], both[len(views) :]))
        else:
            logits = self.logits(inputs)
        return [Output(own, view.shape, self.preprocessing) for own, view in zip(logits, views, strict=True)]


def _averaged(plain: Logits, mirrored: Logits) -> Logits:
    return {name: (values + mirrored[name][:, ::-1]) / 2 for name, values in plain.items()}
