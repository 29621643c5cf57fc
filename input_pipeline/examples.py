"""Photos decoded and resized once, and kept on disk for every later epoch, run and dataset that holds them."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from input_pipeline.cache import Lease
from input_pipeline.datasets import Dataset
from input_pipeline.entries import Shelf
from input_pipeline.errors import UserError
from input_pipeline.parallel import thread_map
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.storage import cache_key
from input_pipeline.views import View, flipped

T = TypeVar("T")

VERSION = 2
"""Part of every cache key. Raise it when decoding, preprocessing or cropping changes."""

TEACHER_SHARE = 0.4
"""Below a half, so that the true mask still decides on which side of the outline a pixel lies."""


def load_checked(dataset: Dataset, index: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        return dataset.load(index)
    except UserError as error:
        raise UserError(f"{error}\n`cod check` lists all of a dataset's faulty files at once.", *error.paths) from error


@dataclasses.dataclass(frozen=True, slots=True)
class Photo:
    """Where a photo and its mask are found, and the digests by which the cache knows them."""

    dataset: Dataset
    index: int
    photo_id: str
    pair_id: str

    @property
    def name(self) -> str:
        return f"{self.dataset.name}/{self.dataset.keys[self.index]}"

    def bytes_to_load(self) -> int:
        return self.dataset.bytes_to_load(self.index)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        pair = load_checked(self.dataset, self.index)
        if self.dataset.has_changed(self.index):  # Its new pixels would be cached under its old digest.
            image, mask = self.dataset.labels(self.index)
            raise UserError(f"{image} or its mask {mask} has changed since this run started.", image, mask)
        return pair


def photos_of(dataset: Dataset) -> list[Photo]:
    return [Photo(dataset, index, dataset.photo_id(index), dataset.pair_id(index)) for index in range(len(dataset))]


def decoding(
    record: Callable[[T, np.ndarray, np.ndarray], np.ndarray], photo_of: Callable[[T], Photo]
) -> Callable[[Iterator[T]], Iterator[tuple[T, np.ndarray]]]:
    """A shelf's `make`, from a function of an item, its photo and its mask. It runs on all cores, in bounded memory."""

    def memory(item: T) -> int:
        return photo_of(item).bytes_to_load()

    return lambda items: thread_map(lambda item: (item, record(item, *photo_of(item).load())), items, bytes_of=memory)


class ExampleStore:
    """Examples under one preprocessing.

    Attributes:
        images: Each example's preprocessed image and mask, not flipped, since flipping them costs less than reading.
        features: A frozen encoder's outputs for each example and flip, if they are cached.
        lessons: A teacher's probabilities for each training example, if there is a teacher.
    """

    def __init__(self, preprocessing: Preprocessing, lease: Lease) -> None:
        shape = preprocessing.shape
        self.preprocessing, self.lease = preprocessing, lease
        self.key = cache_key(VERSION, dataclasses.asdict(preprocessing) | {"size": shape})
        dtype = np.dtype([("image", np.uint8, shape), ("mask", np.uint8, shape[:2])])
        self.images: Shelf[Example] = Shelf(
            lease, "images", dtype, self._pair_key, decoding(self._record, lambda example: example.photo)
        )
        self.features: Shelf[Example] | None = None
        self.lessons: Shelf[Example] | None = None

    def _pair_key(self, example: "Example") -> str:
        return cache_key(self.key, example.photo.pair_id, example.view._replace(flip=0))

    def _record(self, example: "Example", image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        image, mask = example.view.cut(image, mask)
        arrays = self.preprocessing.image(image), self.preprocessing.mask(mask, image.shape)
        return np.array(arrays, self.images.dtype)

    def keep(self, example: "Example", image: np.ndarray, mask: np.ndarray) -> None:
        """Caches an example whose pair was decoded for another purpose."""
        self.images.write(example, self._record(example, image, mask))


class Example(NamedTuple):
    """One view of one photo."""

    store: ExampleStore
    photo: Photo
    view: View = View()

    @property
    def input_key(self) -> str:
        """Stands for what the network sees, which the mask does not change."""
        return cache_key(self.store.key, self.photo.photo_id, self.view)

    def flipped(self, flip: int) -> "Example":
        return self._replace(view=self.view._replace(flip=self.view.flip ^ flip))

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        record = self.store.images.read(self)
        return flipped(record["image"], self.view.flip), flipped(record["mask"], self.view.flip)

    def read_for_training(self) -> tuple[np.ndarray, np.ndarray]:
        """With the teacher's probabilities, if there are any, mixed into the mask."""
        image, mask = self.read()
        if self.store.lessons:
            mask = cv2.addWeighted(mask, 1 - TEACHER_SHARE, self.store.lessons.read(self)["mask"], TEACHER_SHARE, 0)
        return image, mask

    def read_features(self) -> list[np.ndarray]:
        """One map for each of the encoder's levels, or none if they are not cached."""
        if self.store.features is None:
            return []
        record = self.store.features.read(self)
        return [record[name] for name in record.dtype.names or ()]
