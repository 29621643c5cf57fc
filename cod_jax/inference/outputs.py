"""Which photos `cod predict` reads, and where their outputs may go. Nothing here needs JAX."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from input_pipeline.errors import UserError
from input_pipeline.folders import is_image_name, list_images

SOFTWARE = "cod-jax"


def find_photos(inputs: Sequence[Path]) -> dict[str, Path]:
    """The photos by key. Keys are distinct, so no output overwrites another."""
    found: dict[Path, tuple[str, Path]] = {}
    for given in inputs:
        if not given.exists():
            raise UserError(f"{given} does not exist.")
        photos = list_images(given) if given.is_dir() else {given.stem: given}
        if not photos:
            raise UserError(f"{given} holds no images.")
        for key, path in photos.items():
            found.setdefault(Path(os.path.abspath(path)), (key, given if given.is_dir() else given.parent))
    uses = Counter(key.casefold() for key, _ in found.values())
    keys: dict[str, Path] = {}
    taken = {key for key, count in uses.items() if count == 1}
    for path, (key, root) in found.items():
        if uses[key.casefold()] > 1:
            base = key = f"{root.resolve().name}/{key}".lstrip("/")
            number = 1
            while key.casefold() in taken:
                number += 1
                key = f"{base}-{number}"
            taken.add(key.casefold())
        keys[key] = path
    return keys


def output_path(out: Path, key: str, kind: str) -> Path:
    """Masks go in `out`. Each other kind of picture has a folder beside it, so `out` can be scored as it is."""
    folder = out if kind == "mask" else out.with_name(f"{out.name}-{kind}")
    return folder / f"{key}.png"


def check_destination(out: Path, inputs: Sequence[Path], photos: Mapping[str, Path], kinds: Sequence[str]) -> None:
    """Refuses to write among the inputs, or among any images but earlier outputs of `cod predict`."""
    for folder in (output_path(out, "any", kind).parent.resolve() for kind in kinds):
        for given in inputs:
            if folder.is_relative_to(given.resolve()) if given.is_dir() else folder == given.resolve().parent:
                raise UserError(f"--out={out} would put outputs among the photos of {given}. Choose another folder.")
    sources = {path.resolve() for path in photos.values()}
    outputs = {output_path(out, key, kind) for key in photos for kind in kinds}
    # Any other image may be ground truth, which a prediction beside it could be mistaken for.
    for path in (path for folder in {path.parent for path in outputs} for path in folder.glob("*")):
        is_input = path in outputs and path.resolve() in sources
        if is_input or (is_image_name(path.name) and not _is_ours(path)):
            raise UserError(f"{path} is an input, or was not written by cod predict. Choose another --out.")


def _is_ours(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == SOFTWARE
    except OSError:
        return False
