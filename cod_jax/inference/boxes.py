"""Where a search looks after its first look: tiles over the photo, and boxes around candidates."""

import itertools
import math

import numpy as np

from cod_jax.inference.regions import pieces
from input_pipeline.views import Box, box_at, centre_of, joined, rescaled, sides_of

MARGIN = 1.5
LEAST_SIDE = 0.3
FAINTEST = -3.0
"""With no logit above 0, the highest is still a candidate if it is above this."""
OVERLAP = 0.2
GAP = 0.04
"""Marks that lie closer than this share of the photo's mean side are one candidate."""


def tiles(shape: tuple[int, ...], sides: np.ndarray, most: int) -> list[Box]:
    """Overlapping boxes that cover the photo. They have these sides, or are as much larger as `most` demands."""
    whole = np.array(shape[:2])
    while (counts := np.maximum(np.ceil((whole / sides - OVERLAP) / (1 - OVERLAP)), 1).astype(int)).prod() > most:
        sides = sides * 1.1
    sides = np.minimum(sides, whole)
    centres = (
        np.linspace(side / 2, length - side / 2, n) for side, length, n in zip(sides, whole, counts, strict=True)
    )
    return [box_at(np.array(centre), np.ceil(sides), shape) for centre in itertools.product(*centres)]


def around_candidates(sketch: np.ndarray, shape: tuple[int, ...], input_shape: tuple[int, ...], most: int) -> list[Box]:
    """A box of the photo around each of the `most` strongest candidates. Boxes that would overlap are joined."""
    peak = float(sketch.max())
    if peak <= FAINTEST:
        return []
    # A large photo's box need not be larger than the network's input, which then shows every pixel.
    least = np.minimum(LEAST_SIDE * np.array(shape[:2]), input_shape[:2])

    def around(core: Box) -> Box:
        return box_at(centre_of(core), np.maximum(MARGIN * np.array(sides_of(core)), least), shape)

    cores: list[Box] = []
    for region in pieces(sketch, min(0, peak - 1), GAP)[:most]:
        core = rescaled(region.box, sketch.shape, shape)
        while others := [other for other in cores if _overlap(around(other), around(core))]:
            cores = [other for other in cores if other not in others]
            core = joined([core, *others])
        cores.append(core)
    return list(map(around, cores))


def share_of(box: Box, shape: tuple[int, ...]) -> float:
    return math.prod(sides_of(box)) / math.prod(shape[:2])


def _overlap(one: Box, other: Box) -> bool:
    return one[0] < other[1] and other[0] < one[1] and one[2] < other[3] and other[2] < one[3]
