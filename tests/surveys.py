"""A model that takes whatever is bright for an object, and photos with such objects."""

import csv
import dataclasses

import jax
import numpy as np
from PIL import Image

from cod_jax.inference.export import write_export
from cod_jax.storage.calibration import Calibration
from cod_jax.storage.saved_model import read_model
from tests.untrained import write_untrained

CALIBRATION = Calibration(0.0, 1.0, (0.0, 1.0, 0.0), (-1.0, 1.0, 0.0), 1)
BIG, SMALL = (8, 4, 16, 12), (40, 20, 8, 8)


def write_bright_finder(folder, gain=20, calibration=CALIBRATION):
    saved = read_model(write_untrained(folder / "random"))

    def values(path, leaf):
        layer, name, array = path[1].key, path[-1].key, np.zeros_like(leaf)
        if (layer, name) == ("stem", "kernel"):
            array[1, 1, 0, 0] = 1
        elif layer == "head":
            array.flat[0] = gain if name == "kernel" else -gain / 2
        return array + (name in ("scale", "var"))

    variables = jax.tree.map_with_path(values, saved.variables)
    changed = dataclasses.replace(saved, variables=variables, recorded_digest=None, calibration=calibration)
    write_export(changed, folder / "model")
    return folder / "model"


def spotted(*boxes, shade=0):
    """A dark 64x32 photo with these (x, y, width, height) boxes. Any after the first is dimmer."""
    photo = np.full((32, 64, 3), shade, np.uint8)
    for number, (x, y, width, height) in enumerate(boxes):
        photo[y : y + height, x : x + width] = 200 if number else 255
    return photo


def save(path, *boxes, shade=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(spotted(*boxes, shade=shade)).save(path, **options)


def rows(path="finds.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
