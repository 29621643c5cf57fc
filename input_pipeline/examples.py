"""Datasets decoded and resized once, and kept on disk for every later epoch and run."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from input_pipeline.datasets import Dataset
from input_pipeline.errors import UserError
from input_pipeline.negatives import empty_crop
from input_pipeline.parallel import thread_map
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.storage import RecordFile, cache_key

VERSION = 1
"""Part of every cache key. Raise it when decoding, preprocessing or cropping changes."""

UNUSABLE, EMPTY, HAS_OBJECT = range(3)

Track = Callable[[Iterable[Any], str, int], Iterable[Any]]
"""Shows progress over items, given a description and their number."""


def load_checked(dataset: Dataset, index: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        return dataset.load(index)
    except UserError as error:
        raise UserError(f"{error}\n`cod check` lists all of a dataset's faulty files at once.") from error


class ExampleStore:
    """A dataset's preprocessed pairs; or, given `crops_of`, an object-free crop of each of those photos.

    Attributes:
        kinds: For each record, UNUSABLE (no such crop exists), EMPTY or HAS_OBJECT.
        features: A frozen encoder's outputs for each view, if they have been cached.
    """

    def __init__(
        self,
        dataset: Dataset,
        fingerprint: str,
        preprocessing: Preprocessing,
        track: Track,
        crops_of: list[int] | None = None,
    ) -> None:
        shape = preprocessing.shape
        dtype = np.dtype([("kind", np.uint8), ("image", np.uint8, shape), ("mask", np.uint8, shape[:2])])
        indices = range(len(dataset)) if crops_of is None else crops_of
        key = cache_key(VERSION, fingerprint, dataclasses.asdict(preprocessing), crops_of)

        def record(index: int) -> np.ndarray:
            image, mask = load_checked(dataset, index)
            if crops_of is not None:
                crop = empty_crop(image, mask)
                if crop is None:
                    return np.zeros((), dtype)
                image, mask = crop, np.zeros((1, 1), bool)
            kind = HAS_OBJECT if mask.any() else EMPTY
            return np.array((kind, preprocessing.image(image), preprocessing.mask(mask, image.shape)), dtype)

        self.records = RecordFile("images", key, dtype, len(indices))
        self.records.build(
            lambda done: track(thread_map(record, indices[done:]), f"Reading {dataset.name}", len(indices) - done)
        )
        self.kinds = self.records.first_bytes()
        self.features: dict[int, RecordFile] = {}


class Example(NamedTuple):
    store: ExampleStore
    position: int

    @property
    def kind(self) -> int:
        return int(self.store.kinds[self.position])

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        record = self.store.records.read(self.position)
        return record["image"], record["mask"]

    def read_features(self, view: int) -> list[np.ndarray]:
        record = self.store.features[view].read(self.position)
        return [record[name] for name in record.dtype.names or ()]
