"""Where the outputs of `cod predict` may go. Nothing here needs JAX."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cod_jax.inference.findings import as_text
from cod_jax.inference.inputs import Input, find_inputs
from cod_jax.storage.clips import CLIP_SUFFIX
from cod_jax.storage.pictures import JPEG_SUFFIX, read_origin
from cod_jax.storage.replacing import FOREIGN
from input_pipeline.coco_files import FRAMES_MARK, frames_folder
from input_pipeline.errors import UserError
from input_pipeline.folders import is_image_name
from input_pipeline.frame_times import check_every
from input_pipeline.layouts import find_layouts
from input_pipeline.paths import writable_path

Location = str | os.PathLike[str]

STILL = "still"
"""The kind of picture that is a clip's frame as it is. Labelling tools need one for each frame of a COCO table."""

_LAYOUT_DEPTH = 2  # Masks lie no deeper in their dataset than GT/Train.


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to read and what to write.

    Attributes:
        root: The folder that holds all the inputs.
        base: The masks' folder, or else the table's or gallery's path without its extension.
        kinds: The kinds of picture, such as "mask" and "crop".
    """

    inputs: list[Input]
    root: Path
    base: Path
    kinds: tuple[str, ...]
    table: Path | None
    gallery: Path | None
    threshold: float
    every: float | None

    @property
    def listings(self) -> dict[str, Path]:
        """The table and the gallery, by their options."""
        return {option: path for option, path in (("--table", self.table), ("--gallery", self.gallery)) if path}

    @property
    def is_coco(self) -> bool:
        return bool(self.table and self.table.suffix.lower() == ".json")

    def folder(self, kind: str) -> Path:
        """Each kind but the masks has a folder beside theirs, so that theirs can be scored as it is."""
        if kind == STILL and self.table:
            return frames_folder(self.table)
        return self.base if kind == "mask" else self.base.with_name(f"{self.base.name}-{kind}")

    def pictures(self, one: Input, frame: int | None, objects: int = 1) -> dict[str, list[Path]]:
        """By kind, the pictures of a photo or frame that has so many objects. A clip's overlay is not among them."""
        stem = one.key if frame is None else f"{_clip_name(one)}/{frame:06d}"
        endings = {"crop": [f"-{n + 1}.png" for n in range(objects)], "overlay": [JPEG_SUFFIX] * (frame is None)}
        paths = {
            kind: [self.folder(kind) / (stem + ending) for ending in endings.get(kind, [".png"])] for kind in self.kinds
        }
        if self.is_coco and frame is not None:
            paths[STILL] = [self.folder(STILL) / still_name(one.name, frame)]
        return paths

    def overlay_clip(self, one: Input) -> Path | None:
        return self.folder("overlay") / (one.key + CLIP_SUFFIX) if "overlay" in self.kinds else None


def still_name(clip: str, frame: int) -> str:
    """It holds the clip's name, since labelling tools may drop folders."""
    return f"{as_text(clip)}-{frame:06d}.jpg"


def _clip_name(one: Input) -> str:
    """With its extension, which keeps its frames apart from a folder of photos that has its stem."""
    return one.key if one.key.endswith(one.path.name) else one.key + one.path.suffix


def make_plan(
    inputs: Iterable[Location],
    out: Location | None,
    extras: Iterable[str],
    table: Location | None = None,
    gallery: Location | None = None,
    threshold: float = 0.5,
    every: float | None = None,
) -> Plan:
    """Finds the inputs, and refuses an output that would cost the user an input, which no option allows."""
    if not 0 < threshold < 1:
        raise UserError(f"--threshold is {threshold}, but must lie between 0 and 1, such as 0.5.")
    check_every(every)
    folder = None if out is None else writable_path(out, "--out")
    table, gallery = _file(table, "--table", ".csv", ".json"), _file(gallery, "--gallery", ".html", ".htm")
    if not (base := folder or next((file.with_suffix("") for file in (table, gallery) if file), None)):
        raise UserError("There is nothing to write. Give --out=DIR, --table=FILE.csv or --gallery=FILE.html.")
    if not (given := [Path(path) for path in inputs]):
        raise UserError("There is nothing to read. Give photos, clips or folders of them.")
    kinds = ("mask", *extras) if folder else tuple(extras)
    roots = {Path(os.path.abspath(path if path.is_dir() else path.parent)) for path in given}
    root = Path(os.path.commonpath(roots))
    plan = Plan(find_inputs(given, root), root, base, kinds, table, gallery, float(threshold), every and float(every))
    _check_apart_from_photos(plan, given)
    if folder:
        _check_apart_from_truth(folder.resolve(), {path.resolve() for path in roots})
    if plan.is_coco and any((stills := plan.folder(STILL)).glob("*")) and not (stills / FRAMES_MARK).exists():
        raise UserError(f"{stills}, where the frames of clips go, {FOREIGN}. Choose another --table.", stills)
    return plan


def _file(given: Location | None, option: str, *suffixes: str) -> Path | None:
    if given is not None and Path(given).suffix.lower() not in suffixes:
        raise UserError(f"{option} is {given}. Give a file name that ends in {' or '.join(suffixes)}.", given)
    return None if given is None else writable_path(given, option)


def _check_apart_from_photos(plan: Plan, inputs: Sequence[Path]) -> None:
    folders = {plan.folder(kind).resolve(): plan.folder(kind) for kind in plan.kinds}
    for folder, shown in folders.items():
        for given in inputs:
            if folder.is_relative_to(given.resolve()) if given.is_dir() else folder == given.resolve().parent:
                problem = f"{shown} would put outputs among the photos of {given}"
                raise UserError(f"{problem}. Choose another folder with --out.", shown, given)
    # Links can lead a photo into those folders, or an output to a photo.
    if any(folder.exists() for folder in folders):
        sources = {_file_id(one.path) for one in plan.inputs} - {None}
        for one in plan.inputs:
            planned = (path for paths in plan.pictures(one, None).values() for path in paths)
            for path in filter(None, (*planned, plan.overlay_clip(one))):
                if _file_id(path) in sources:
                    raise UserError(f"{path} is one of the photos. Choose another --out.", path)


def _file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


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
