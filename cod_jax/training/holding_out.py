"""Which training photos are held out for validation, and which give object-free crops.

The choice does not depend on the run's seed, so that runs with different seeds are validated on the same photos.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cod_jax.checking.repeats import find_repeats
from cod_jax.checking.trained_on import find_trained_on, record_of
from cod_jax.training.photos import Surveyed
from input_pipeline.datasets import Dataset
from input_pipeline.errors import UserError
from input_pipeline.storage import cache_key

_SLACK = 4
"""Photos by which a small share may be exceeded besides, to keep one photo's few copies together."""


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
    A fixed camera's frames can all pass for copies. Where that puts the share out of reach, only identical files count.
    """
    if not fraction or not photos:
        return []
    order = sorted(photos, key=lambda position: photos[position].photo.photo_id)
    identical = [(a, b) for a, b in itertools.pairwise(order) if photos[a].photo.photo_id == photos[b].photo.photo_id]
    if len(identical) == len(order) - 1:
        raise UserError(
            f"data.val={fraction} leaves nothing to train on, as data.train holds only one photo, or copies of it. "
            "Add photos, or set data.val=0."
        )
    sizes = Counter(known.photo.dataset for known in photos.values())
    shares = Counter({dataset: _share(fraction, size) for dataset, size in sizes.items()})
    held_out, wanted = _apart_from_copies(order, identical, photos, shares), shares.total()
    if held_out and wanted / 2 <= len(held_out) <= 2 * wanted + _SLACK:
        return held_out
    return _take_groups(_groups(order, identical), photos, shares)


def _apart_from_copies(
    order: list[int], identical: list[tuple[int, int]], photos: dict[int, Surveyed], shares: Counter[Dataset]
) -> list[int]:
    """Photos of which none of the others is a copy. There are none if all are copies of each other."""
    copies = identical + [(order[a], order[b]) for a, b, *_ in find_repeats(_thumbnails(photos, order))]
    while len(groups := _groups(order, copies)) > 1:
        held_out = _take_groups(groups, photos, shares)
        kept = sorted(photos.keys() - held_out)
        # A faint match may be found only from its other side, or once closer copies are out of the way.
        missed = find_trained_on(_thumbnails(photos, kept), [photos[i].thumbnail for i in held_out])
        if not missed:
            return held_out
        copies += [(held_out[copy], kept[original]) for copy, original in missed.items()]
    return []


def _thumbnails(photos: dict[int, Surveyed], positions: list[int]) -> np.ndarray:
    return record_of(photos[position].thumbnail for position in positions)


def _take_groups(groups: list[list[int]], photos: dict[int, Surveyed], shares: Counter[Dataset]) -> list[int]:
    """Each group in turn that still fits in its datasets' shares."""
    room = shares.copy()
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


def _groups(order: list[int], pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    """What the pairs join, in the order of each group's earliest member. A copy of a copy is in the same group."""
    groups = {position: [position] for position in order}
    for pair in pairs:
        smaller, larger = sorted((groups[position] for position in pair), key=len)
        if smaller is not larger:
            larger += smaller
            groups.update(dict.fromkeys(smaller, larger))
    return list({group[0]: group for group in groups.values()}.values())
