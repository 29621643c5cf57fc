"""Scoring a model on datasets. It equals writing its masks and scoring those."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cod_jax.checking.repeats import thumbnail
from cod_jax.checking.trained_on import find_trained_on
from cod_jax.console import track
from cod_jax.inference.model import Model
from cod_jax.inference.search import Search
from cod_jax.metrics import ImageScores, ScoreSheet, score_image
from cod_jax.storage.sheets import check_sheet_folder, dataset_identity, save_sheets
from input_pipeline.datasets import Dataset, open_datasets
from input_pipeline.errors import log
from input_pipeline.folders import counted, listed
from input_pipeline.paths import writable_path
from input_pipeline.preprocessing import quantise

_BYTES_PER_PIXEL = 24  # The peak while a large object is scored, which is above that of decoding.

Summaries = dict[str, dict[str, Any]]


class Scored(NamedTuple):
    """One photo's scores, and the thumbnail by which it is recognised among the training photos."""

    key: str
    scores: ImageScores
    thumbnail: np.ndarray


def evaluate(
    model: Model,
    *datasets: str | os.PathLike[str],
    flip: bool = False,
    search: str | None = None,
    batch_size: int | None = None,
    save: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Summaries:
    """The scores of `cod score`, under each dataset's name. The options are those of `cod evaluate`.

    Beside the scores, "trained_on" counts the photos that the model was trained on. It is None if that is not known.
    """
    folder = None if save is None else writable_path(save, "--save")
    opened = open_datasets([os.fspath(dataset) for dataset in datasets], "test")
    return evaluate_datasets(model.searching(search), opened, flip, batch_size, folder, overwrite)


def evaluate_datasets(
    model: Model, datasets: Sequence[Dataset], flip: bool, batch_size: int | None, folder: Path | None, overwrite: bool
) -> Summaries:
    """Each sheet is saved in `folder` as soon as it is whole, and all their places are checked before the first."""
    if folder:
        for dataset in datasets:
            check_sheet_folder(folder, dataset.name, model.origin(dataset_identity(dataset), flip), overwrite)
    summaries = {}
    for dataset in datasets:
        sheet = make_sheet(model, dataset, score_images(model, dataset, range(len(dataset)), flip, batch_size), flip)
        if folder:
            save_sheets([sheet], folder, overwrite)
        summaries[dataset.name] = summarise(sheet)
    return summaries


def summarise(sheet: ScoreSheet) -> dict[str, Any]:
    """The scores of a sheet from `make_sheet`, and its count of training photos."""
    trained_on = sheet.sources["trained_on"]
    return sheet.summary() | {"trained_on": int(trained_on) if trained_on else None}


def score_images(
    model: Model, dataset: Dataset, indices: Sequence[int], flip: bool = False, batch_size: int | None = None
) -> Iterator[Scored]:
    """Decoding, prediction and scoring overlap."""

    def score(index: int, search: Search) -> Scored:
        photo, mask = dataset.load(index)
        output, small = search(photo), thumbnail(photo)
        del photo  # Scoring is when the most memory is needed.
        return Scored(dataset.keys[index], score_image(quantise(output.probability()), mask), small)

    def bytes_of(index: int) -> int:
        return _BYTES_PER_PIXEL * dataset.pixel_count(index)

    scored = model.map(score, indices, bytes_of, flip, batch_size=batch_size)
    return track(scored, f"Evaluating on {dataset.name}", len(indices))


def make_sheet(model: Model, dataset: Dataset, scored: Iterable[Scored], flip: bool = False) -> ScoreSheet:
    training, record = model.saved.training, model.saved.training_photos()
    sources = {
        "model": model.source,
        "checkpoint": model.checkpoint,
        "flip": str(flip).lower(),
        "size": model.size,
        "search": model.search,
        "dtype": model.dtype.name,
        "dataset": dataset.spec,
        **{name: str(training.get(name, "")) for name in ("step", "training_images")},
        "training_sets": ", ".join(training.get("training_sets", [])),
    }
    sheet = ScoreSheet(Path(model.source).name, dataset.name, sources, model.origin(dataset_identity(dataset), flip))
    thumbnails = {}
    for key, scores, small in scored:
        sheet.add(key, scores)
        thumbnails[key] = small
    sheet.sources["trained_on"] = "" if record is None else str(_count_trained_on(record, thumbnails, dataset.name))
    return sheet


def _count_trained_on(record: np.ndarray, thumbnails: dict[str, np.ndarray], dataset: str) -> int:
    keys = list(thumbnails)
    repeated = [Path(keys[index]) for index in find_trained_on(record, list(thumbnails.values()))]
    if repeated:
        log.warning(
            "Note: the model was trained on %d of the %s of %s, so it may score too well there: %s.",
            len(repeated),
            counted(len(keys), "photo"),
            dataset,
            listed(repeated, ""),
        )
    return len(repeated)
