"""From the config's datasets to the examples of training and of validation."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from input_pipeline.datasets import Dataset, open_datasets
from input_pipeline.errors import UserError, log
from input_pipeline.examples import EMPTY, HAS_OBJECT, Example, ExampleStore, Track
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.storage import cache_key

_SPLIT_SEED = 0  # Not the run's seed, so that runs with different seeds are validated on the same images.


@dataclasses.dataclass(frozen=True)
class Splits:
    """`train` is so many `photos`, then any crops of them."""

    train: list[Example]
    val: list[Example]
    photos: int


class TrainingData:
    """The datasets of `data.train` and `data.val`, paired and fingerprinted but not yet decoded."""

    def __init__(self, train: str, val: str) -> None:
        self._train = open_datasets(train, "train")
        if not self._train:
            raise UserError("No training data. Name a folder of images and masks with --config.data.train=FOLDER.")
        self._fraction = _fraction(val)
        self._val = open_datasets(val, "val") if self._fraction is None else []
        self._fingerprints = {dataset: dataset.fingerprint() for dataset in self._train + self._val}
        self.names = [dataset.name for dataset in self._train]
        self.fingerprints = {
            "data.train": cache_key([self._fingerprints[dataset] for dataset in self._train]),
            "data.val": cache_key([self._fingerprints[dataset] for dataset in self._val], self._fraction or 0),
        }

    def check_apart(self, test_sets: Sequence[Dataset]) -> list[str]:
        """Test scores mean nothing if the same data chose the checkpoint. Returns the test sets' fingerprints."""
        train, val = ({self._fingerprints[dataset] for dataset in part} for part in (self._train, self._val))
        if train & val:
            raise UserError("data.val is also in data.train. Hold a share out instead, with --config.data.val=0.1.")
        fingerprints = [dataset.fingerprint() for dataset in test_sets]
        for dataset, fingerprint in zip(test_sets, fingerprints, strict=True):
            if fingerprint in val:
                raise UserError(f"{dataset.name} is in both data.val and data.test. Try --config.data.val=0.1.")
            if fingerprint in train:
                log.warning("%s is in data.train too, so its scores say nothing about new photos.", dataset.name)
        return fingerprints

    def splits(self, preprocessing: Preprocessing, keep_empty: bool, negatives: float, track: Track) -> Splits:
        """Decodes every file, so a bad one is named before training starts."""

        def examples(dataset: Dataset, crops_of: list[int] | None = None) -> list[Example]:
            store = ExampleStore(dataset, self._fingerprints[dataset], preprocessing, track, crops_of)
            return [Example(store, position) for position in range(len(store.kinds))]

        train, val, crops = [], [], []
        for dataset in self._train:
            order = np.random.default_rng(_SPLIT_SEED).permutation(len(dataset)).tolist()
            held_out = max(1, round(self._fraction * len(dataset))) if self._fraction else 0
            whole = examples(dataset)
            val += [whole[index] for index in sorted(order[:held_out])]
            train += [whole[index] for index in sorted(order[held_out:])]
            if sources := order[held_out:][: round(negatives * (len(dataset) - held_out))]:
                crops += [example for example in examples(dataset, sources) if example.kind == EMPTY]
        val += [example for dataset in self._val for example in examples(dataset)]
        if not keep_empty:
            train, val = _with_objects(train, "training"), _with_objects(val, "validation")
        if not train:
            raise UserError(
                "No training image is left. Check that the masks show objects, and that data.val leaves some."
            )
        if negatives:
            log.info("Added %d object-free crops of training photos.", len(crops))
        return Splits(train + crops, val, len(train))


def _fraction(val: str) -> float | None:
    try:
        fraction = float(val)
    except ValueError:
        return None
    if not 0 <= fraction < 1:
        raise UserError(f"data.val is {val}; give a fraction below 1, such as 0.1, or a folder, such as ./{val}.")
    return fraction


def _with_objects(examples: Sequence[Example], role: str) -> list[Example]:
    kept = [example for example in examples if example.kind == HAS_OBJECT]
    if left_out := len(examples) - len(kept):
        log.warning("Left out %d %s images with no object; data.keep_empty=True keeps them.", left_out, role)
    return kept
