"""What a run must know of its photos before it splits them. It is cached, so each photo is decoded for it once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cod_jax.checking.repeats import THUMBNAIL_SIZE, thumbnail
from input_pipeline.cache import Lease
from input_pipeline.entries import Shelf, Track
from input_pipeline.examples import VERSION, Example, ExampleStore, Photo, decoding
from input_pipeline.negatives import empty_box
from input_pipeline.storage import cache_key
from input_pipeline.views import View

_FACTS = np.dtype([("has_object", bool), ("thumbnail", np.uint8, (THUMBNAIL_SIZE, THUMBNAIL_SIZE))])
_CROP = np.dtype([("box", np.int64, 4)])


class Surveyed(NamedTuple):
    photo: Photo
    has_object: bool
    thumbnail: np.ndarray


def survey(
    photos: Sequence[Photo], lease: Lease, track: Track, store: ExampleStore | None = None, keep_empty: bool = True
) -> list[Surveyed]:
    """Names a faulty file. A photo that has to be decoded goes into `store` too, unless it will be left out."""

    def record(photo: Photo, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        has_object = mask.any()
        if store and (keep_empty or has_object):
            store.keep(Example(store, photo), image, mask)
        return np.array((has_object, thumbnail(image)), _FACTS)

    if store:
        lease.hold(store.images.path(Example(store, photo)) for photo in photos)
    shelf = Shelf(lease, "photos", _FACTS, _key, decoding(record, lambda photo: photo))
    shelf.fill(photos, track, "Reading photos", store.images.dtype.itemsize if store else 0)
    facts = zip(photos, map(shelf.read, photos), strict=True)
    return [Surveyed(photo, bool(known["has_object"]), known["thumbnail"]) for photo, known in facts]


def empty_crops(photos: Sequence[Photo], store: ExampleStore, track: Track) -> list[Example]:
    """An object-free crop of each photo that has room for one."""

    def record(photo: Photo, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if box := empty_box(image.shape, mask):
            crop = Example(store, photo, View(box))
            store.lease.hold([store.images.path(crop)])
            store.keep(crop, image, mask)
        return np.array((box or 0,), _CROP)

    shelf = Shelf(store.lease, "crops", _CROP, _key, decoding(record, lambda photo: photo))
    shelf.fill(photos, track, "Finding object-free crops", store.images.dtype.itemsize)
    boxes = ((photo, tuple(shelf.read(photo)["box"].tolist())) for photo in photos)
    return [Example(store, photo, View(box)) for photo, box in boxes if any(box)]


def _key(photo: Photo) -> str:
    return cache_key(VERSION, photo.pair_id)
