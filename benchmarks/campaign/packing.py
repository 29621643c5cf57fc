"""Packs what a GPU's machine lacks: photos, the backbone's weights, a few small libraries, and our entry points."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.campaign import parts
from cod_jax.backbones import BACKBONES
from cod_jax.backbones.weights import load_backbone
from cod_jax.checking.repeats import find_repeats, thumbnail
from cod_jax.hub import fetch
from input_pipeline.datasets import Dataset, Role, open_datasets
from input_pipeline.errors import UserError, log
from input_pipeline.parallel import thread_map
from input_pipeline.paths import writable_path
from input_pipeline.storage import write_json

LIBRARIES = ("ml-collections", "platformdirs", "pi-heif", "pycocotools")
"""Those of our dependencies that training needs, and that an image for deep learning seldom has."""
CHECKOUT = Path(__file__).parents[2]

_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29))]


def pack(arguments: argparse.Namespace) -> None:
    out = writable_path(arguments.out, "--out")
    if any(out.glob("*")):
        raise UserError(f"{out} is not empty. Choose a new --out.")
    train, test = _one_dataset(arguments.train, "train"), _one_dataset(arguments.test, "test")
    backbone, weights = _first_weights(arguments.backbones, arguments.weights)
    with tempfile.TemporaryDirectory() as scratch:
        data, packages = Path(scratch, parts.DATA), Path(scratch, parts.PACKAGES)
        left_out = pack_photos(train, test, data)
        shutil.copyfile(weights, data / "weights.safetensors")
        write_json(data / "contents.json", {"backbone": backbone, "test": test.name, "left_out": left_out})
        _install(packages, arguments.python)
        out.mkdir(parents=True, exist_ok=True)
        for path in (*parts.split(packages, out), *parts.split(data, out)):
            print(f"{path} {path.stat().st_size / 2**20:.1f} MiB")


def _one_dataset(spec: str, role: Role) -> Dataset:
    found = open_datasets(spec, role)
    if len(found) != 1 or not isinstance(found[0].sources(0)[0], Path):
        raise UserError(f"--{role} must be one dataset, whose photos are files. {spec} is not.")
    return found[0]


def _first_weights(backbones: Sequence[str], file: Path | None) -> tuple[str, Path]:
    if file:
        if file.suffix != ".safetensors":
            raise UserError(f"--weights must be a .safetensors file, not {file}.")
        load_backbone(backbones[0], str(file))
        return backbones[0], file
    for name in backbones:
        spec = BACKBONES.find(name)
        try:
            return name, fetch(spec.weights, "model.safetensors", f"So {name} is not packed.", spec.revision)
        except UserError as error:
            log.warning("%s", error)
    raise UserError("No backbone's weights could be had. Give the first one's with --weights=FILE.")


def pack_photos(train: Dataset, test: Dataset, folder: Path) -> list[str]:
    """Writes `folder`/train and `folder`/test. Returns the training photos left out for repeating a test photo."""

    def thumbnails(dataset: Dataset) -> Iterable[np.ndarray]:
        return thread_map(lambda index: thumbnail(dataset.load(index)[0]), range(len(dataset)))

    found = find_repeats(np.stack([*thumbnails(test), *thumbnails(train)]))
    leaks = {repeat.second - len(test): repeat.first for repeat in found if repeat.first < len(test) <= repeat.second}
    for index, original in leaks.items():
        log.info("Left out %s, which repeats the test photo %s.", train.keys[index], test.keys[original])
    _copy(train, [index for index in range(len(train)) if index not in leaks], folder / "train")
    _copy(test, range(len(test)), folder / "test")
    return [train.keys[index] for index in leaks]


def _copy(dataset: Dataset, indices: Iterable[int], folder: Path) -> None:
    """Photos keep their bytes. Masks are written as they were read, so they need no options on the other side."""

    def copy(index: int) -> None:
        source, key = Path(str(dataset.sources(index)[0])), dataset.keys[index]
        photo, mask = folder / "Imgs" / f"{key}{source.suffix}", folder / "GT" / f"{key}.png"
        for path in (photo, mask):
            path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, photo)
        Image.fromarray(dataset.load(index)[1]).save(mask)

    for _ in thread_map(copy, indices):
        pass


def _install(folder: Path, python: str) -> None:
    """The wheels are unpacked here, so the other machine needs no pip."""
    wanted = [line for line in metadata.requires("cod-jax") or () if re.split(r"[^\w-]", line)[0] in LIBRARIES]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    command += ["--no-compile", "--only-binary=:all:", f"--python-version={python}", f"--target={folder}"]
    if subprocess.run([*command, *(f"--platform={name}" for name in _PLATFORMS), *wanted, CHECKOUT]).returncode:
        raise UserError("pip could not fetch the libraries. Its message is above.")
