"""The end of a run: its best checkpoint is read back and scored on the test sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cod_jax.inference.evaluation import make_sheet, score_images, summarise
from cod_jax.inference.loading import load
from cod_jax.inference.model import Model
from cod_jax.inference.pictures import overlay
from cod_jax.storage.pictures import check_pictures, inspect_picture, write_picture
from cod_jax.storage.replacing import Origin
from cod_jax.storage.run_folder import RunFolder
from cod_jax.storage.sheets import save_run_sheets
from cod_jax.training import distributed
from input_pipeline.datasets import Dataset
from input_pipeline.errors import UserError, log
from input_pipeline.preprocessing import quantise

EXAMPLES = "examples"
"""The name of the pictures' folder, and the setting in their origin, by which training knows its own."""
_KINDS = ("photos", "masks", "overlays")


def final_test(
    run: RunFolder, datasets: Sequence[Dataset], config: ConfigDict, overwrite: bool
) -> dict[str, dict[str, Any]]:
    """Each process scores its share of the images, and all return the whole result."""
    if not datasets:
        return {}
    with distributed.failing_together():
        model = load(run.path, dtype=config.dtype)
    sheets = []
    for dataset in datasets:
        share = np.array_split(np.arange(len(dataset)), jax.process_count())[jax.process_index()].tolist()
        with distributed.failing_together():
            scored = list(score_images(model, dataset, share))
        sheets.append(make_sheet(model, dataset, (photo for part in distributed.gather(scored) for photo in part)))
    if distributed.is_primary():
        save_run_sheets(sheets, run.scores)
        try:
            _save_examples(model, datasets[0], config.save_examples, run.path / EXAMPLES, overwrite)
        except UserError as error:  # They are not worth the run's result.
            log.warning("Note: the example pictures were not renewed. %s", str(error).replace("--out", "--workdir"))
    return {sheet.dataset: summarise(sheet) for sheet in sheets}


def _save_examples(model: Model, dataset: Dataset, count: int, folder: Path, overwrite: bool) -> None:
    paths = [[folder / kind / f"{key}.png" for kind in _KINDS] for key in dataset.keys[:count]]
    if not paths:
        return
    origins = {
        path: Origin(model.identity, EXAMPLES, dataset.photo_id(i)) for i, row in enumerate(paths) for path in row
    }
    _remove_earlier_examples(folder)
    check_pictures(origins, origins.__getitem__, overwrite)
    for index, row in enumerate(paths):
        photo, _ = dataset.load(index)
        mask = quantise(model.predict(photo))
        for path, picture in zip(row, (photo, mask, overlay(photo, mask)), strict=True):
            write_picture(path, picture, origins[path], overwrite)


def _remove_earlier_examples(folder: Path) -> None:
    """All or none, so that the folder never mixes two checkpoints' pictures."""
    files = [file for kind in _KINDS for file in (folder / kind).rglob("*.png")]
    if all(
        ours and ours.origin and ours.origin.setting == EXAMPLES and not ours.edited
        for ours in map(inspect_picture, files)
    ):
        for file in files:
            file.unlink()
