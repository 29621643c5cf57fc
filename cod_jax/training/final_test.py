"""The end of a run: its best checkpoint is read back and scored on the test sets."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from cod_jax.console import track
from cod_jax.inference.evaluation import make_sheet, save_sheets, score_images
from cod_jax.inference.loading import load
from cod_jax.inference.model import Model
from cod_jax.inference.pictures import overlay
from cod_jax.storage.run_folder import RunFolder
from cod_jax.training import distributed
from input_pipeline.datasets import Dataset
from input_pipeline.examples import load_checked
from input_pipeline.images import write_png
from input_pipeline.parallel import thread_map
from input_pipeline.preprocessing import quantise


def check_readable(datasets: Sequence[Dataset]) -> None:
    """Names a faulty test file before training, not after it."""
    for dataset in datasets:
        pairs = thread_map(functools.partial(load_checked, dataset), _own_share(dataset))
        for _ in track(pairs, f"Checking {dataset.name}", len(_own_share(dataset))):
            pass


def _own_share(dataset: Dataset) -> list[int]:
    return np.array_split(np.arange(len(dataset)), jax.process_count())[jax.process_index()].tolist()


def final_test(run: RunFolder, datasets: Sequence[Dataset], config: ConfigDict) -> dict[str, dict[str, Any]]:
    """Each process scores its share of the images, and all return the whole result."""
    if not datasets:
        return {}
    model = load(run.path, dtype=config.dtype)
    sheets = []
    for dataset in datasets:
        with distributed.failing_together():
            scored = list(score_images(model, dataset, _own_share(dataset)))
        sheets.append(make_sheet(model, dataset, (pair for part in distributed.gather(scored) for pair in part)))
    if distributed.is_primary():
        save_sheets(sheets, run.scores)
        _save_examples(model, datasets[0], config.save_examples, run)
    return {sheet.dataset: sheet.summary() for sheet in sheets}


def _save_examples(model: Model, dataset: Dataset, count: int, run: RunFolder) -> None:
    for index, key in enumerate(dataset.keys[:count]):
        image, _ = dataset.load(index)
        mask = quantise(model.predict(image))
        for kind, picture in {"photos": image, "masks": mask, "overlays": overlay(image, mask)}.items():
            path = run.path / "examples" / kind / f"{key}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_png(path, picture)
