"""From the config's datasets to the examples of training and of validation."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from cod_jax.checking.trained_on import record_of
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import holding_out
from cod_jax.training.extra_views import extra_views
from cod_jax.training.leaks import report_leaks
from cod_jax.training.photos import Surveyed, empty_crops, survey
from input_pipeline.cache import Lease
from input_pipeline.datasets import Dataset, open_datasets
from input_pipeline.entries import Track
from input_pipeline.errors import UserError, log
from input_pipeline.examples import Example, ExampleStore, photos_of
from input_pipeline.preprocessing import Preprocessing
from input_pipeline.storage import cache_key

FORMAT_1 = "format 1"
"""The `split` of a run that began in format 1."""


@dataclasses.dataclass(frozen=True)
class Splits:
    """A run's examples.

    Attributes:
        train: So many `photos`, then any crops and further views of them.
        split: What the run records, so that it resumes with the same examples: the held-out positions, or FORMAT_1.
        trained_on, validated_on: The photos behind `train` and `val`.
    """

    train: list[Example]
    val: list[Example]
    photos: int
    split: str | list[int]
    trained_on: list[Surveyed]
    validated_on: list[Surveyed]

    @property
    def training_photos(self) -> np.ndarray:
        """The record by which an evaluation finds photos that the run trained on."""
        return record_of(known.thumbnail for known in self.trained_on)


class TrainingData:
    """The datasets of `data.train` and `data.val`, paired and fingerprinted but not yet decoded.

    Its cache entries are safe from eviction until it is left as a context manager, or dropped with its examples.
    """

    def __init__(self, train: str, val: str) -> None:
        self._lease = Lease()  # First, so that a cache that cannot be used is refused at once.
        self._train = open_datasets(train, "train")
        if not self._train:
            raise UserError("No training data. Name a folder of images and masks with --config.data.train=FOLDER.")
        self._fraction = _fraction(val)
        self._val = open_datasets(val, "val") if self._fraction is None else []
        self._fingerprints = {dataset: dataset.fingerprint() for dataset in self._train + self._val}
        self.names = [dataset.name for dataset in self._train]
        self.fingerprints = self._by_field(self._fingerprints.__getitem__)

    def fingerprints_for(self, run: RunFolder) -> dict[str, str]:
        """To compare with those that `run` recorded. Format 1 knew no `::foreground=`, which its masks may now need."""
        is_format_1 = run.record_file.exists() and run.record()["format_version"] == 1
        return self._by_field(lambda dataset: dataset.format_1_fingerprint()) if is_format_1 else self.fingerprints

    def _by_field(self, fingerprint: Callable[[Dataset], str]) -> dict[str, str]:
        return {
            "data.train": cache_key(list(map(fingerprint, self._train))),
            "data.val": cache_key(list(map(fingerprint, self._val)), self._fraction or 0),
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._lease.close()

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

    def splits(
        self,
        preprocessing: Preprocessing,
        keep_empty: bool,
        negatives: float,
        track: Track,
        split: str | list[int] | None = None,
        views: int = 0,
    ) -> Splits:
        """Decodes every new file, so a bad one is named before training starts. A resumed run gives its `split`."""
        store = ExampleStore(preprocessing, self._lease)
        photos = [photo for dataset in self._train + self._val for photo in photos_of(dataset)]
        surveyed = survey(photos, self._lease, track, store, keep_empty)
        count = sum(map(len, self._train))
        train = _kept(surveyed[:count], keep_empty, "training")
        given_val = _kept(surveyed[count:], keep_empty, "validation")

        if isinstance(split, str):
            held_out, cropped = holding_out.by_position(list(map(len, self._train)), self._fraction or 0, negatives)
        else:
            split = held_out = holding_out.hold_out(train, self._fraction or 0) if split is None else split
            cropped = holding_out.crop_sources({i: train[i] for i in sorted(train.keys() - held_out)}, negatives)
        validated_on = [train.pop(position) for position in sorted(held_out) if position in train]
        validated_on += given_val.values()
        if not train:
            raise UserError(
                "No training image is left. Check that the masks show objects, and that data.val leaves some."
            )
        _name_datasets("Training", self._train, list(train.values()))
        _name_datasets("Validation", self._val, validated_on)

        crops = empty_crops([photos[position] for position in cropped], store, track)
        if negatives:
            log.info("Added %d object-free crops of training photos.", len(crops))
        crops += extra_views([known.photo for known in train.values()], views, store, track)
        whole, val = ([Example(store, known.photo) for known in part] for part in (train.values(), validated_on))
        store.images.fill(whole + crops + val, track, "Resizing photos")
        sources_used = {crop.photo for crop in crops}
        trained_on = [known for i, known in enumerate(surveyed) if i in train or known.photo in sources_used]
        return Splits(whole + crops, val, len(whole), split, trained_on, validated_on)

    def check_tests(self, splits: Splits, test_sets: Sequence[Dataset], track: Track) -> list[dict[str, str]]:
        """Names a faulty test file before training, not after it; and names and returns the photos that leak."""
        tested_on = survey([photo for dataset in test_sets for photo in photos_of(dataset)], self._lease, track)
        return [
            *report_leaks(splits.validated_on, "validation", splits.trained_on, "training"),
            *report_leaks(tested_on, "test", splits.trained_on, "training"),
            *report_leaks(tested_on, "test", splits.validated_on, "validation"),
        ]


def _fraction(val: str) -> float | None:
    try:
        fraction = float(val)
    except ValueError:
        return None
    if not 0 <= fraction < 1:
        raise UserError(f"data.val is {val}; give a fraction below 1, such as 0.1, or a folder, such as ./{val}.")
    return fraction


def _kept(photos: Sequence[Surveyed], keep_empty: bool, role: str) -> dict[int, Surveyed]:
    """The photos that are used, by position."""
    kept = {position: known for position, known in enumerate(photos) if keep_empty or known.has_object}
    if left_out := len(photos) - len(kept):
        log.warning("Left out %d %s images with no object; data.keep_empty=True keeps them.", left_out, role)
    return kept


def _name_datasets(role: str, datasets: Sequence[Dataset], photos: Sequence[Surveyed]) -> None:
    counts = dict.fromkeys(datasets, 0) | Counter(known.photo.dataset for known in photos)
    if counts:
        log.info("%s photos: %s.", role, ", ".join(f"{count:,} from {data.name}" for data, count in counts.items()))
