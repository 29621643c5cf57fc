"""Which training photos are held out for validation, and which give object-free crops.

The choice does not depend on the run's seed, so that runs with different seeds are validated on the same photos.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cod_jax.checking.repeats import find_repeats
from cod_jax.training.photos import Surveyed
from input_pipeline.errors import UserError
from input_pipeline.storage import cache_key


class Choice(NamedTuple):
    """Positions among the photos of all the training datasets."""

    held_out: list[int]
    cropped: list[int]


def by_position(sizes: Sequence[int], fraction: float, negatives: float) -> Choice:
    """The choice of format 1 runs, for datasets of these sizes. They must keep it in order to resume."""
    choice, start = Choice([], []), 0
    for size in sizes:
        order = (start + np.random.default_rng(0).permutation(size)).tolist()
        count = _share(fraction, size)
        choice.held_out.extend(order[:count])
        choice.cropped.extend(order[count:][: round(negatives * (size - count))])
        start += size
    return choice


def hold_out(photos: dict[int, Surveyed], fraction: float) -> list[int]:
    """That share of each dataset, with all the copies of a photo on one side.

    Photos are taken in the order of their digests, so names do not matter and a new photo displaces hardly any other.
    """
    if not fraction or not photos:
        return []
    sizes = Counter(known.photo.dataset for known in photos.values())
    room = Counter({dataset: _share(fraction, size) for dataset, size in sizes.items()})
    groups = sorted(_groups_of_copies(photos), key=lambda group: min(photos[i].photo.photo_id for i in group))
    if len(groups) == 1:
        raise UserError(
            f"data.val={fraction} leaves nothing to train on, as data.train holds only one photo, or copies of it. "
            "Add photos, or set data.val=0."
        )
    held_out: list[int] = []
    for group in groups:
        members = Counter(photos[position].photo.dataset for position in group)
        if members <= room:
            room -= members
            held_out += group
    if len(held_out) in (0, len(photos)):  # No group fits the share, or each dataset is one photo.
        held_out = min(groups, key=len)
    return sorted(held_out)


def crop_sources(photos: dict[int, Surveyed], negatives: float) -> list[int]:
    """That share of the photos, likewise by their digests."""
    order = sorted(photos, key=lambda position: cache_key("crop", photos[position].photo.photo_id))
    return order[: round(negatives * len(order))]


def _share(fraction: float, size: int) -> int:
    return max(1, round(fraction * size)) if fraction else 0


def _groups_of_copies(photos: dict[int, Surveyed]) -> list[list[int]]:
    """A copy of a copy is in the same group."""
    positions = sorted(photos, key=lambda position: photos[position].photo.photo_id)
    ids = [photos[position].photo.photo_id for position in positions]
    pairs = [(index - 1, index) for index in range(1, len(ids)) if ids[index - 1] == ids[index]]
    pairs += [repeat[:2] for repeat in find_repeats(np.array([photos[position].thumbnail for position in positions]))]
    groups = [[index] for index in range(len(positions))]
    for pair in pairs:
        smaller, larger = sorted((groups[index] for index in pair), key=len)
        if smaller is not larger:
            larger += smaller
            for index in smaller:
                groups[index] = larger
    return [[positions[index] for index in group] for first, group in enumerate(groups) if group[0] == first]
