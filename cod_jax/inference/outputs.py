"""Which photos `cod predict` reads, and where their outputs may go. Nothing here needs JAX."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cod_jax.storage.pictures import read_origin
from input_pipeline.errors import UserError
from input_pipeline.folders import is_image_name, list_images
from input_pipeline.layouts import find_layouts
from input_pipeline.names import unique_names
from input_pipeline.paths import writable_path

_LAYOUT_DEPTH = 2  # Masks lie no deeper in their dataset than GT/Train.


@dataclasses.dataclass(frozen=True)
class Plan:
    """The pictures to write.

    Attributes:
        photos: By key. Keys are distinct, so no output overwrites another.
        out: The masks' folder.
        kinds: "mask", and any further kinds of picture.
    """

    photos: dict[str, Path]
    out: Path
    kinds: tuple[str, ...]

    def folder(self, kind: str) -> Path:
        """Each kind but the masks has a folder beside `out`, so that `out` can be scored as it is."""
        return self.out if kind == "mask" else self.out.with_name(f"{self.out.name}-{kind}")

    def path(self, key: str, kind: str) -> Path:
        return self.folder(kind) / f"{key}.png"


def make_plan(inputs: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str], extras: Iterable[str]) -> Plan:
    """Finds the photos, and refuses an `out` that would cost the user an input, which no option allows."""
    folder, given = writable_path(out, "--out"), [Path(path) for path in inputs]
    plan = Plan(_find_photos(given), folder, ("mask", *extras))
    roots = {(path if path.is_dir() else path.parent).resolve() for path in given}
    _check_apart_from_photos(plan, given)
    _check_apart_from_truth(folder.resolve(), roots)
    return plan


def _find_photos(inputs: Sequence[Path]) -> dict[str, Path]:
    """Photos of one name that come from different inputs go under the names of their folders."""
    choices: dict[Path, tuple[str, str]] = {}
    for given in inputs:
        if not given.exists():
            raise UserError(f"{given} does not exist.", given)
        photos, root = (list_images(given), given) if given.is_dir() else ({given.stem: given}, given.parent)
        if not photos:
            raise UserError(f"{given} holds no images.", given)
        root_name = root.resolve().name
        for key, path in photos.items():
            choices.setdefault(Path(os.path.abspath(path)), (key, f"{root_name}/{key}".lstrip("/")))
    return dict(zip(unique_names(choices.values()), choices, strict=True))


def _check_apart_from_photos(plan: Plan, inputs: Sequence[Path]) -> None:
    for folder in (plan.folder(kind).resolve() for kind in plan.kinds):
        for given in inputs:
            if folder.is_relative_to(given.resolve()) if given.is_dir() else folder == given.resolve().parent:
                raise UserError(
                    f"--out={plan.out} would put outputs among the photos of {given}. Choose another folder.",
                    plan.out,
                    given,
                )
    existing = [path for key in plan.photos for kind in plan.kinds if (path := plan.path(key, kind)).exists()]
    sources = {path.resolve() for path in plan.photos.values()} if existing else set()
    for path in existing:
        if path.resolve() in sources:
            raise UserError(f"{path} is one of the photos. Choose another --out.", path)


def _check_apart_from_truth(out: Path, photo_folders: Iterable[Path]) -> None:
    """Refuses the mask folder of a dataset that the photos belong to, unless predictions were written there before."""
    held = [path for path in out.glob("*") if is_image_name(path.name)]
    if not held or any(map(read_origin, held)):
        return
    for photos in photo_folders:
        shared = next((parent for parent in out.parents[:_LAYOUT_DEPTH] if photos.is_relative_to(parent)), None)
        layouts = []
        with contextlib.suppress(UserError, OSError):  # There is no dataset there.
            layouts = find_layouts(shared, None) if shared else []
        if any(out.is_relative_to(one.masks) and photos.is_relative_to(one.images) for one in layouts):
            raise UserError(f"{out} holds the ground truth of {photos}. Choose another --out.", out, photos)
