"""Finding again the photos, masks and maps that a sheet was scored on."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from cod_jax.metrics import ScoreSheet
from input_pipeline.datasets import open_datasets
from input_pipeline.errors import UserError
from input_pipeline.folders import match_folders
from input_pipeline.images import read_image
from input_pipeline.masks import folder_meaning
from input_pipeline.specs import SEPARATOR

_Loader = Callable[[str], tuple[np.ndarray | None, np.ndarray]]


def example_loader(sheet: ScoreSheet, with_photos: bool) -> _Loader:
    """From a key to the photo and the truth."""
    if "dataset" not in sheet.sources:
        files = files_of(sheet, "images" if with_photos else "predictions")
        masks = [files(row["key"])[1] for row in sheet.rows + sheet.empty_rows]
        meaning = folder_meaning(masks, Path(sheet.sources["masks"]), sheet.sources.get("foreground"))
        return lambda key: (read_image(files(key)[0]) if with_photos else None, meaning.read(files(key)[1]))
    datasets = open_datasets([sheet.sources["dataset"]], "test")
    found = {key: (dataset, index) for dataset in datasets for index, key in enumerate(dataset.keys)}

    def load(key: str) -> tuple[np.ndarray, np.ndarray]:
        if key not in found:
            raise UserError(f"{sheet.sources['dataset']} no longer holds {key}.")
        dataset, index = found[key]
        return dataset.load(index)

    return load


def files_of(sheet: ScoreSheet, role: str) -> Callable[[str], tuple[Path, Path]]:
    """From a key to its file among the sheet's `images` or `predictions`, and its mask's."""
    if role not in sheet.sources or "masks" not in sheet.sources:
        fix = " Give them to `cod score` with --images=DIR." if role == "images" else ""
        raise UserError(f"The scores do not say where the {role} are.{fix}")
    folder, masks = Path(sheet.sources[role]), Path(sheet.sources["masks"])
    if folder.is_file():
        return lambda key: (folder, masks)
    for path in (masks, folder):
        if not path.is_dir():
            raise UserError(f"There is no folder {path}.", path)
    pairs = {key: (file, mask) for key, file, mask in match_folders(folder, masks).pairs}

    def find(key: str) -> tuple[Path, Path]:
        if key not in pairs:
            raise UserError(f"{folder} does not hold {key}.", folder)
        return pairs[key]

    return find


def source_paths(sheets: list[ScoreSheet]) -> list[str]:
    return [path for sheet in sheets for source in sheet.sources.values() for path in source.split(SEPARATOR)]
