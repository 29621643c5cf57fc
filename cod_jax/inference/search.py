"""Searching one photo: which views of it the network is shown, and how their logits become one answer."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from cod_jax.inference import boxes
from cod_jax.inference.batching import Logits
from cod_jax.inference.confidence import faded_if_doubtful, firmness
from cod_jax.inference.output import Output, Patch, resized
from cod_jax.storage.calibration import Calibration
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.views import Box, part, rescaled

LARGE = 0.6
"""A box with more of the photo than this shows little that is new, so its look counts no more than the first."""
CLOSER_WEIGHT, LARGE_WEIGHT = 0.7, 0.5
SETTLED = 0.88
"""If the first look is this firm, a large box gets no look of its own."""
PLAIN_TO_SEE = 0.02
"""`auto` takes no tiles of a photo in which the first look marks this share, unless it is a panorama."""
PANORAMA = 2.5


@dataclasses.dataclass(frozen=True)
class _Effort:
    """A tile's sides in inputs, and the most tiles. Then the most candidates, without tiles and with them."""

    tile: float
    tiles: int
    candidates: tuple[int, int]


_EFFORTS = {"auto": _Effort(2.7, 24, (2, 4)), "thorough": _Effort(2.0, 48, (8, 8))}


@dataclasses.dataclass(frozen=True)
class Search:
    """Called with a uint8 (H, W, 3) photo, it finds the objects.

    It looks at the whole photo, then perhaps at tiles, and then closely at each candidate that either showed.

    Attributes:
        preprocessing: Turns a view of any shape into an input of the network's one shape.
        logits: Runs the network on any number of inputs, batched with those of other photos.
        flip: Whether each view's logits are averaged with those of its mirror image.
        mode: "once", "auto" or "thorough".
        calibration: It is applied last, so the search goes as it did when the calibration was fitted.
    """

    preprocessing: Preprocessing
    logits: Callable[[Sequence[np.ndarray]], list[Logits]]
    flip: bool
    mode: str = "once"
    calibration: Calibration | None = None

    def __call__(self, photo: np.ndarray) -> Output:
        output = self._uncalibrated(photo)
        if self.calibration is None:
            return output
        output = output.mapped(self.calibration.apply)
        return output if self.mode == "once" else faded_if_doubtful(output, self.calibration)

    def _uncalibrated(self, photo: np.ndarray) -> Output:
        whole = Output(self.look([photo])[0], photo.shape)
        if self.mode == "once":
            return whole
        sketch = whole.sketch()
        tiles = self._tiles(photo.shape, sketch)
        # A tile only puts candidates forward. What no closer look confirms stays as the first look had it.
        for tile, logits in zip(tiles, self.look([part(photo, tile) for tile in tiles]), strict=True):
            under = part(sketch, rescaled(tile, photo.shape, sketch.shape))
            np.maximum(under, resized(logits["mask"], under.shape), out=under)
        most = _EFFORTS[self.mode].candidates[bool(tiles)]
        candidates = boxes.around_candidates(sketch, photo.shape, self.preprocessing.shape, most)
        is_settled = firmness(sketch, sketch) > SETTLED
        chosen = [box for box in candidates if not (is_settled and boxes.share_of(box, photo.shape) > LARGE)]
        # A network errs differently on a mirror image, so that tells more than the same side again.
        mirrored = self.look([part(photo, box)[:, ::-1] for box in chosen])
        closer = dict(zip(chosen, map(_mirrored, mirrored), strict=True))
        patches = (_patch(box, whole, sketch, closer.get(box)) for box in (candidates if tiles else chosen))
        return dataclasses.replace(whole, patches=tuple(patches), looks=1 + len(tiles) + len(chosen))

    def look(self, views: Sequence[np.ndarray]) -> list[Logits]:
        """One look at each view, which is the photo or a part of it. The logits cover the view, with no padding."""
        inputs = [self.preprocessing.image(view) for view in views]
        if self.flip:
            both = self.logits([*inputs, *(image[:, ::-1] for image in inputs)])
            logits = list(map(_averaged, both[: len(views)], both[len(views) :]))
        else:
            logits = self.logits(inputs)
        return [
            {name: self.preprocessing.unpadded(values, view.shape) for name, values in own.items()}
            for own, view in zip(logits, views, strict=True)
        ]

    def _tiles(self, shape: tuple[int, ...], sketch: np.ndarray) -> list[Box]:
        effort, size, whole = _EFFORTS[self.mode], np.array(self.preprocessing.shape[:2]), np.array(shape[:2])
        shrinkage = whole / size
        sides = size * min(effort.tile, 1.5 * shrinkage.min())
        if self.mode == "thorough":
            return boxes.tiles(shape, np.minimum(sides, size * max(0.6 * shrinkage.max(), 0.5)), effort.tiles)
        is_panorama = shrinkage.max() > max(PANORAMA * shrinkage.min(), 2)
        is_large = shrinkage.max() > 1.75 * effort.tile
        if is_panorama or (is_large and np.mean(sketch > 0) < PLAIN_TO_SEE):
            return boxes.tiles(shape, sides, effort.tiles)
        return []


def _patch(box: Box, whole: Output, sketch: np.ndarray, closer: Logits | None) -> Patch:
    """What was known of a box, mixed with a closer look at it if there is one."""
    maps = whole.logits | {"mask": sketch}
    known = {name: part(values, rescaled(box, whole.image_shape, values.shape)) for name, values in maps.items()}
    if closer is None:
        return Patch(box, known)
    weight = LARGE_WEIGHT if boxes.share_of(box, whole.image_shape) > LARGE else CLOSER_WEIGHT
    mixed = {name: weight * x + (1 - weight) * resized(known[name], x.shape) for name, x in closer.items()}
    return Patch(box, mixed)


def _mirrored(logits: Logits) -> Logits:
    return {name: values[:, ::-1] for name, values in logits.items()}


def _averaged(plain: Logits, mirrored: Logits) -> Logits:
    return {name: (plain[name] + values) / 2 for name, values in _mirrored(mirrored).items()}
