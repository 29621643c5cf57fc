"""One pass over datasets that reads every file and keeps only a thumbnail and a few numbers of each."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cod_jax.checking.benchmarks import count_note, is_filler
from cod_jax.checking.repeats import THUMBNAIL_SIZE, find_repeats, thumbnail
from cod_jax.console import track
from input_pipeline.dataset_types import Dataset, size_text, sizes_agree
from input_pipeline.datasets import find_datasets, paired
from input_pipeline.errors import UserError
from input_pipeline.folders import Pairing
from input_pipeline.foreground import AmbiguousMasks
from input_pipeline.images import read_photo
from input_pipeline.layouts import Layout
from input_pipeline.parallel import thread_map

_PERCENTILES = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}


@dataclasses.dataclass
class Findings:
    """What one dataset holds. The fields are the keys of `cod check --json`."""

    images: int
    pairs: int
    images_without_mask: list[str]
    masks_without_image: list[str]
    skipped: list[str]
    masks_read_as: str | None = None
    several_frames: list[str] = dataclasses.field(default_factory=list)
    unreadable: list[str] = dataclasses.field(default_factory=list)
    size_mismatches: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    empty_masks: list[str] = dataclasses.field(default_factory=list)
    object_size: dict[str, float] = dataclasses.field(default_factory=dict)
    benchmark_note: str | None = None

    @property
    def usable(self) -> bool:
        """Whether training and evaluation would accept it."""
        sizes_fit = all(mismatch["usable"] for mismatch in self.size_mismatches)
        return self.pairs > 0 and sizes_fit and not self.images_without_mask and not self.unreadable


class _Example(NamedTuple):
    errors: list[str]
    thumbnail: np.ndarray | None = None
    image_shape: tuple[int, ...] | None = None
    mask_shape: tuple[int, ...] | None = None
    object_size: float | None = None
    frames: int = 1


def check(specs: Sequence[str]) -> dict[str, Any]:
    """Surveys DATASETs, every part of each, and returns the object that `cod check --json` prints."""
    opened = [_open(found) for found in find_datasets(specs, role=None)]
    if not opened:
        raise UserError("DATASET is empty. Give a folder of images and masks.")
    examples = [(dataset, index) for dataset, _ in opened for index in range(len(dataset))]
    thumbnails = np.zeros((len(examples), THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)
    start = 0
    for dataset, findings in opened:
        _survey(dataset, findings, thumbnails[start : start + len(dataset)])
        start += len(dataset)

    def describe(position: int) -> dict[str, str]:
        dataset, index = examples[position]
        return {"dataset": dataset.name, "key": dataset.keys[index], "image": dataset.labels(index)[0]}

    return {
        "usable": all(findings.usable for _, findings in opened),
        "datasets": {d.name: {"usable": findings.usable, **dataclasses.asdict(findings)} for d, findings in opened},
        "near_duplicates": [
            {"first": describe(first), "second": describe(second), "similarity": round(score, 3), "mirrored": mirrored}
            for first, second, score, mirrored in find_repeats(thumbnails)
        ],
    }


def _open(found: Dataset | Layout) -> tuple[Dataset, Findings]:
    """Keeps what pairs, where `open_datasets` would stop at the first fault."""
    dataset, pairing = paired(found) if isinstance(found, Layout) else (found, Pairing([], [], [], []))
    without_mask, spare_masks, skipped = (list(map(str, paths)) for paths in pairing[1:])
    findings = Findings(len(dataset) + len(without_mask), len(dataset), without_mask, spare_masks, skipped)
    try:
        findings.masks_read_as = dataset.reading
    except AmbiguousMasks as error:
        findings.unreadable.append(str(error))
    count = sum(not is_filler(key) for key in dataset.keys)
    findings.benchmark_note = count_note(dataset.name, dataset.keys, count, next(iter(dataset.paths), None))
    return dataset, findings


def _survey(dataset: Dataset, findings: Findings, thumbnails: np.ndarray) -> None:
    """Fills in `findings` and `thumbnails`."""
    object_sizes = []
    examine = functools.partial(_examine, dataset, findings.masks_read_as is not None)
    examples = thread_map(examine, range(len(dataset)), dataset.bytes_to_load)
    for index, example in enumerate(track(examples, dataset.name, len(dataset))):
        image, mask = dataset.labels(index)
        findings.unreadable += example.errors
        findings.several_frames += [image] * (example.frames > 1)
        if example.thumbnail is not None:
            thumbnails[index] = example.thumbnail
        if example.object_size == 0:
            findings.empty_masks.append(mask)
        elif example.object_size:
            object_sizes.append(example.object_size)
        if example.image_shape and example.mask_shape and example.image_shape != example.mask_shape:
            findings.size_mismatches.append(
                {
                    "image": image,
                    "mask": mask,
                    "image_size": size_text(example.image_shape),
                    "mask_size": size_text(example.mask_shape),
                    "usable": sizes_agree(example.image_shape, example.mask_shape),
                }
            )
    if object_sizes:
        findings.object_size = {name: float(np.percentile(object_sizes, q)) for name, q in _PERCENTILES.items()}


def _examine(dataset: Dataset, with_mask: bool, index: int) -> _Example:
    """Reads the photo and the mask apart, so that a fault in one does not hide a fault in the other."""
    try:
        image_source, mask_source = dataset.sources(index)
    except UserError as error:
        return _Example([str(error)])
    example = _Example([])
    try:
        image, _, _, frames = read_photo(image_source)
        example = example._replace(thumbnail=thumbnail(image), image_shape=image.shape[:2], frames=frames)
    except UserError as error:
        example.errors.append(str(error))
    if not with_mask:
        return example
    try:
        mask = dataset.meaning.read(mask_source)
        example = example._replace(mask_shape=mask.shape, object_size=np.count_nonzero(mask) / mask.size)
    except UserError as error:
        example.errors.append(str(error))
    return example
