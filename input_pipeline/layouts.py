"""Where a downloaded dataset keeps its images and masks."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from input_pipeline.errors import UserError
from input_pipeline.folders import is_image_name, is_junk
from input_pipeline.matching import has_mask_suffix

T = TypeVar("T")
Role = Literal["train", "val", "test"]

SEPARATOR = "::"

# In order of preference, without case or punctuation.
_IMAGE_FOLDERS = ("imgs", "image", "images", "img", "im", "jpegimages", "photos", "rgb")
_MASK_FOLDERS = ("gtobject", "gt", "gts", "masks", "mask", "groundtruth", "labels", "annotations")
_PART = re.compile(r"(train|val|test)(ing|id|idation)?(set|dataset|data)?")
_MAX_DEPTH = 3  # Enough for an archive unpacked into a folder of its own name; too little to crawl a home folder.


class Layout(NamedTuple):
    """One dataset's two folders."""

    name: str
    images: Path
    masks: Path
    foreground: str | None = None

    @property
    def spec(self) -> str:
        option = f"{SEPARATOR}foreground={self.foreground}" if self.foreground else ""
        return f"{self.images}{SEPARATOR}{self.masks}{option}"

    @property
    def shares_masks(self) -> bool:
        """Whether the mask folder also serves other images, as CAMO's flat `GT` serves `Images/Train` and `Test`."""
        return role_of(self.images.name) is not None and role_of(self.masks.name) is None


def role_of(name: str) -> str | None:
    """The role that a name such as `Train`, `TestDataset` or `validation` announces."""
    match = _PART.fullmatch(_plain(name))
    return match[1] if match else None


def needs_picking(names: Iterable[str], role: Role) -> bool:
    """Whether parts of these names call for a choice. Even a lone one does, unless for evaluation."""
    return len(set(filter(None, map(role_of, names)))) > (1 if role == "test" else 0)


def pick_part(parts: Mapping[str, T], role: Role, where: object, fix: str) -> T:
    """The part of a dataset that is meant for `role`.

    Validation data may stand in for unpublished test data. Test data never chooses a checkpoint or trains a model.
    """
    by_role = {role_of(name): part for name, part in parts.items()}
    for wanted in (role, "val") if role == "test" else (role,):
        if wanted in by_role:
            return by_role[wanted]
    raise UserError(f"{where} has no {role} part, only {', '.join(parts)}. {fix}")


def explicit_layout(images: Path, masks: Path) -> Layout:
    """Two folders that the user named, called after the nearest folder whose name says something."""
    if images.is_dir() and masks.is_dir() and images.samefile(masks) and not _holds_both(images):
        raise UserError(f"{images} is given for both images and masks. Name its masks x_mask.png, or give two folders.")
    telling = (p.name for p in (images, *images.parents) if _plain(p.name) not in _IMAGE_FOLDERS and p.name)
    return Layout(next(telling, images.name), images, masks)


def find_layouts(folder: Path, role: Role | None) -> list[Layout]:
    """The datasets in or under `folder`. Where it has train and test parts, `role` picks one, and None takes all."""
    layouts = _search(folder, folder.name, role, _MAX_DEPTH)
    if not layouts:
        raise UserError(
            f"No dataset in {folder}: expected folders such as Imgs and GT, or images and masks, in it.\n"
            f"Give the folder that holds those two, or name them as IMAGES{SEPARATOR}MASKS."
        )
    return layouts


def _search(folder: Path, name: str, role: Role | None, depth: int) -> list[Layout]:
    children = _subfolders(folder)
    images, masks = _first(children, _IMAGE_FOLDERS), _first(children, _MASK_FOLDERS)
    if images and masks:
        return _split_inside(Layout(name, images, masks), role)
    if _holds_both(folder):
        return [Layout(name, folder, folder)]
    if depth == 0:
        return []
    parts = {child.name: child for child in children if role_of(child.name)}
    if role and needs_picking(parts, role):
        return _search(pick_part(parts, role, folder, "Name the subfolder to use."), name, role, depth - 1)
    found = {
        child: _search(child, f"{name}-{child.name}" if child.name in parts else child.name, role, depth - 1)
        for child in children
    }
    layouts = [layout for within in found.values() for layout in within]
    for child in children:
        if layouts and not found[child] and _first(_subfolders(child), _IMAGE_FOLDERS):
            # A test set that lost its masks would otherwise drop out of the table unnoticed.
            raise UserError(f"{child} has images but no mask folder. Add one named GT, or list the other datasets.")
    return layouts


def _split_inside(layout: Layout, role: Role | None) -> list[Layout]:
    """Handles `Images/Train` and `Images/Test`, beside masks that are split likewise or not at all."""
    children = _subfolders(layout.images)
    if not children or not all(role_of(child.name) for child in children) or _image_stems(layout.images):
        return [layout]
    mask_parts = {role_of(child.name): child for child in _subfolders(layout.masks)}
    parts = {
        child.name: Layout(f"{layout.name}-{child.name}", child, mask_parts.get(role_of(child.name), layout.masks))
        for child in children
    }
    if role is None:
        return list(parts.values())
    part = pick_part(parts, role, layout.images, f"Name the two folders to use as IMAGES{SEPARATOR}MASKS.")
    return [part._replace(name=layout.name)]


def _holds_both(folder: Path) -> bool:
    """Whether photos and `_mask` files lie side by side."""
    return len({has_mask_suffix(stem) for stem in _image_stems(folder)}) == 2


def _image_stems(folder: Path) -> list[str]:
    return [name.rpartition(".")[0] for name in os.listdir(folder) if is_image_name(name)]


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry.path) for entry in entries if entry.is_dir() and not is_junk(entry.name))


def _first(folders: list[Path], names: tuple[str, ...]) -> Path | None:
    by_name = {_plain(folder.name): folder for folder in folders}
    return next((by_name[name] for name in names if name in by_name), None)


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
