"""Small inputs for the report's tests: datasets, scored maps, and run folders that hold no weights."""

import json

import numpy as np

from cod_jax.cli import main
from cod_jax.metrics import score_sheet
from input_pipeline.images import write_png

KEYS = [f"COD10K-CAM-{kind}-{number}" for kind in ("1-Aquatic-3-Crab", "3-Flying-53-Bird") for number in range(3)]
HOSTILE = '=_<img src=x onerror=alert(1)>$\\frac{&%#~^|"[é]*α蛙--'


def square(index, shift=0, size=32):
    """A mask whose object grows with `index`."""
    mask = np.zeros((size, size), np.uint8)
    mask[2 : 6 + 3 * (index % 6), 2 + shift : 6 + 3 * (index % 6) + shift] = 255
    return mask


def write_squares(folder, shift=0):
    folder.mkdir(parents=True)
    for index, key in enumerate(KEYS):
        write_png(folder / f"{key}.png", square(index, shift))
    return folder


def scored_maps(root, name, shift, folder="maps", dataset="COD10K"):
    """The file that `cod score --save` writes for maps that miss their objects by `shift` pixels."""
    if not (root / dataset).exists():
        write_squares(root / dataset / "Imgs")
        write_squares(root / dataset / "GT")
    maps, file = write_squares(root / folder / dataset, shift), root / f"{folder}-{dataset}.json"
    assert main(["score", str(maps), str(root / dataset / "GT"), f"--save={file}", f"--name={name}"]) == 0
    return file


def save_sheet(file, model, shift=0, dataset="CAMO", count=6, size=32, origin=None, **sources):
    """As `cod evaluate --save` would. Without an origin, it is as format 1 was saved."""
    masks = [square(index, size=size) for index in range(min(count, 6))]
    sheet = score_sheet([np.roll(mask, shift, 1) for mask in masks], masks, method=model.name, dataset=dataset)
    sheet.rows = [sheet.rows[index % 6] | {"key": str(index)} for index in range(count)]
    sheet.sources = {"model": str(model), "dataset": str(file.parent / "absent"), **sources}
    sheet.origin, sheet.mask_ids = origin, [sheet.mask_ids[index % 6] for index in range(count) if origin]
    sheet.save(file)
    return file


def bare_run(path, seed=0, shift=0, count=6, training_images=100, **config):
    record = {
        "format_version": 1,
        "config": {"seed": seed, "model.name": "me2f", "image_size": 32, **config},
        "fingerprints": {"data.train": "abc", "pretrained": None},
        "has_frozen_weights": False,
        "total_steps": 8,
        "launches": [],
        "training_sets": ["TrainDataset"],
        "training_images": training_images,
    }
    save_sheet(path / "scores" / "CAMO.json", path, shift, count=count)
    (path / "run.json").write_text(json.dumps(record))
    return path
