"""Scoring a model on datasets. It equals writing its masks and scoring those."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cod_jax.console import track
from cod_jax.inference.model import Model
from cod_jax.inference.search import Search
from cod_jax.metrics import ImageScores, ScoreSheet, score_image
from input_pipeline.datasets import Dataset, open_datasets
from input_pipeline.errors import UserError
from input_pipeline.preprocessing import quantise


def evaluate(model: Model, *datasets: str | os.PathLike[str], flip: bool = False) -> dict[str, dict[str, Any]]:
    """The scores of `cod score`, under each dataset's name."""
    opened = open_datasets([os.fspath(dataset) for dataset in datasets], "test")
    return {dataset.name: evaluate_dataset(model, dataset, flip).summary() for dataset in opened}


def evaluate_dataset(model: Model, dataset: Dataset, flip: bool = False, batch_size: int | None = None) -> ScoreSheet:
    return make_sheet(model, dataset, score_images(model, dataset, range(len(dataset)), flip, batch_size), flip)


def score_images(
    model: Model, dataset: Dataset, indices: Sequence[int], flip: bool = False, batch_size: int | None = None
) -> Iterator[tuple[str, ImageScores]]:
    """Each image's key and scores. Decoding, prediction and scoring overlap."""

    def score(index: int, search: Search) -> ImageScores:
        photo, mask = dataset.load(index)
        return score_image(quantise(search(photo).probability()), mask)

    scores = model.map(score, indices, lambda index: 0, flip, batch_size=batch_size)
    keys = (dataset.keys[index] for index in indices)
    return zip(keys, track(scores, f"Evaluating on {dataset.name}", len(indices)), strict=True)


def make_sheet(
    model: Model, dataset: Dataset, scored: Iterable[tuple[str, ImageScores]], flip: bool = False
) -> ScoreSheet:
    sources = {
        **_setting(model, flip),
        "dataset": dataset.spec,
        **{name: str(model.training.get(name, "")) for name in ("step", "training_images")},
        "training_sets": ", ".join(model.training.get("training_sets", [])),
    }
    sheet = ScoreSheet(Path(model.source).name, dataset.name, sources)
    for key, scores in scored:
        sheet.add(key, scores)
    return sheet


def _setting(model: Model, flip: bool) -> dict[str, str]:
    return {"model": model.source, "checkpoint": model.checkpoint, "flip": str(flip).lower()}


def _sheet_file(folder: Path, dataset: str) -> Path:
    return folder / f"{quote(dataset, safe=' ')}.json"


def check_replaceable(folder: Path, model: Model, datasets: Iterable[Dataset], flip: bool) -> None:
    """A file is named for its dataset alone, so another model's scores could be lost."""
    for file in (_sheet_file(folder, dataset.name) for dataset in datasets):
        if file.exists() and not _setting(model, flip).items() <= ScoreSheet.load(file).sources.items():
            raise UserError(
                f"{file} holds the scores of another model or setting. Delete it, or choose another --save."
            )


def save_sheets(sheets: Iterable[ScoreSheet], folder: Path) -> None:
    for sheet in sheets:
        sheet.save(_sheet_file(folder, sheet.dataset))
