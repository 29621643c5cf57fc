"""Where a downloaded dataset keeps its images and masks."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from input_pipeline.coco_files import is_uncorrected, recorded_photos
from input_pipeline.errors import UserError, log
from input_pipeline.folders import is_image_name, is_junk, scan
from input_pipeline.images import is_our_picture
from input_pipeline.matching import has_mask_suffix
from input_pipeline.roles import Role, hinted_role, needs_picking, pick_hinted, pick_part, plain, role_of
from input_pipeline.specs import FOREGROUND, SEPARATOR

# In order of preference, without case or punctuation.
_IMAGE_FOLDERS = ("imgs", "image", "images", "img", "im", "jpegimages", "photos", "rgb", "imgdir")
_MASK_FOLDERS = (
    *("gtobject", "gt", "gts", "masks", "mask", "groundtruth", "labels", "annotations"),
    *("label", "annotation", "anndir", "trimaps", "segmentationclass", "segmentationclasspng", "segmentationobject"),
)
# Words at either end of a longer name, as in DUTS-TR-Image and imagesTr.
_IMAGE_WORDS, _MASK_WORDS = "images?|imgs?|input", "masks?|gts?|labels?|ground.?truth|annot(?:ations?)?"
_MAX_DEPTH = 3  # Enough for an archive unpacked into a folder of its own name; too little to crawl a home folder.
_NAME_BOTH = f"Name the two folders to use as IMAGES{SEPARATOR}MASKS."
_NAME_ONE = "Name the subfolder to use."


class Layout(NamedTuple):
    """One dataset's photos and masks. `masks` is a folder of masks or of labelme's files, or one COCO file."""

    name: str
    images: Path
    masks: Path
    foreground: str | None = None

    @property
    def spec(self) -> str:
        return f"{self.images}{SEPARATOR}{self.masks}{FOREGROUND + self.foreground if self.foreground else ''}"

    @property
    def shares_masks(self) -> bool:
        """Whether the mask folder also serves other images, as CAMO's flat `GT` serves `Images/Train` and `Test`."""
        return role_of(self.images.name) is not None and role_of(self.masks.name) is None

    @property
    def is_labelme(self) -> bool:
        if not self.masks.is_dir() or not _holds_labelme(self.masks):
            return False
        return not (_holds_both(self.masks) if self.masks.samefile(self.images) else _image_stems(self.masks))


def explicit_layout(images: Path, masks: Path) -> Layout:
    """Two folders that the user named, called after the nearest folder whose name says something."""
    same = images.is_dir() and masks.is_dir() and images.samefile(masks)
    if same and not _holds_both(images) and not _holds_labelme(images):
        fix = "Name its masks x_mask.png, or give two folders."
        raise UserError(f"{images} is given for both images and masks. {fix}", images)
    telling = (p.name for p in (images, *images.parents) if plain(p.name) not in _IMAGE_FOLDERS and p.name)
    return Layout(next(telling, images.name), images, masks)


def coco_layout(file: Path) -> Layout:
    """A COCO file that the user named. Its photos are where it says, or else where a labelling tool exports them."""
    folder = file.parent.parent if plain(file.parent.name) in _MASK_FOLDERS else file.parent
    photos = recorded_photos(file) or _photos_of(file, folder, [file.parent]) or folder
    return Layout(file.stem.removeprefix("instances_"), photos, file)


def find_layouts(folder: Path, role: Role | None) -> list[Layout]:
    """The datasets in or under `folder`. Where it has train and test parts, `role` picks one, and None takes all."""
    layouts = _search(folder, folder.name, role, _MAX_DEPTH)
    if not layouts:
        raise UserError(
            f"No dataset in {folder}: expected folders such as Imgs and GT, or COCO or labelme files, in it.\n"
            f"Give the folder that holds the images and the masks, or name the two as IMAGES{SEPARATOR}MASKS.",
            folder,
        )
    return layouts


def _search(folder: Path, name: str, role: Role | None, depth: int) -> list[Layout]:
    children = _subfolders(folder)
    images, masks = _named(children, _IMAGE_FOLDERS), _named(children, _MASK_FOLDERS)
    if images and masks:
        if truth := _truth_among(masks):
            return _split_inside(Layout(name, images[0], truth), role)
        return _annotated(folder, name, role) or [Layout(name, images[0], masks[0])]
    if _holds_both(folder):
        _truth_among([folder])
        return [Layout(name, folder, folder)]
    below = _below(folder, name, role, depth) if depth else []
    return below or _named_pairs(folder, name, role) or _annotated(folder, name, role)


def _below(folder: Path, name: str, role: Role | None, depth: int) -> list[Layout]:
    children = {child.name: child for child in _subfolders(folder)}
    parts = {part: child for part, child in children.items() if role_of(part)}
    only_hinted = role in map(hinted_role, children) and role not in map(role_of, parts)
    if role and needs_picking(parts, role) and not only_hinted:
        return _search(pick_part(parts, role, folder, _NAME_ONE), name, role, depth - 1)
    found = {}
    datasets = [part for part, child in children.items() if _may_be_dataset(child)]
    for part in pick_hinted(datasets, role, folder, _NAME_ONE):
        inner = f"{name}-{part}" if part in parts else name if plain(part) in _IMAGE_FOLDERS else part
        found[children[part]] = _search(children[part], inner, role, depth - 1)
    layouts = [layout for within in found.values() for layout in within]
    for child, within in found.items():
        if layouts and not within and _named(_subfolders(child), _IMAGE_FOLDERS):
            # A test set that lost its masks would otherwise drop out of the table unnoticed.
            fix = "Add one named GT, or list the other datasets."
            raise UserError(f"{child} has images but no mask folder. {fix}", child)
    return layouts


def _truth_among(candidates: list[Path]) -> Path | None:
    """The one folder that holds masks, other than our own predictions. None if none holds any image."""
    files = {folder: images for folder in candidates if (images := scan(folder).images)}
    ours = [folder for folder, images in files.items() if any(map(is_our_picture, images.values()))]
    others = [folder for folder in files if folder not in ours]
    if [plain(folder.name) for folder in others] == ["segmentationclass", "segmentationobject"]:
        others.pop()  # Pascal VOC's layout has the same objects in both.
    if len(others) > 1:
        raise UserError(f"{' and '.join(map(str, others))} could each hold the masks. {_NAME_BOTH}", *others)
    if ours and not others:
        fix = f"To take them as ground truth, name the two folders as IMAGES{SEPARATOR}MASKS."
        raise UserError(f"{ours[0]} holds masks that cod-jax predicted. {fix}", ours[0])
    for folder in ours:
        log.warning("Taking %s as the ground truth, and not %s, which holds cod-jax's predictions.", others[0], folder)
    return next(iter(others), None)


def _split_inside(layout: Layout, role: Role | None) -> list[Layout]:
    """Handles `Images/Train` and `Images/Test`, beside masks that are split likewise or not at all."""
    children = {child.name: child for child in _subfolders(layout.images)}
    announced, hinted = all(map(role_of, children)), set(map(hinted_role, children)) - {None}
    if not children or not (announced or len(hinted) > 1) or _image_stems(layout.images):
        return [layout]
    masks = {role_of(child.name) or child.name: child for child in _subfolders(layout.masks)}
    parts = {
        part: Layout(f"{layout.name}-{part}", child, masks.get(role_of(part) or part, layout.masks))
        for part, child in children.items()
    }
    if role and announced:
        return [pick_part(parts, role, layout.images, _NAME_BOTH)._replace(name=layout.name)]
    return _picked(parts, layout.name, role, layout.images)


def _named_pairs(folder: Path, name: str, role: Role | None) -> list[Layout]:
    """Folders whose names differ only in the word for what they hold, as `imagesTr` and `labelsTr` do."""
    parts, unlabelled = {}, []
    children = _subfolders(folder)
    for images in children:
        if part := images.name if role_of(images.name) else _without(_IMAGE_WORDS, images.name):
            candidates = [child for child in children if plain(_without(_MASK_WORDS, child.name)) == plain(part)]
            if masks := _truth_among(candidates):
                parts[part] = Layout(f"{name}-{part}", images, masks)
            else:
                unlabelled.append(images)
    for images in unlabelled if parts else ():
        log.warning("Leaving out %s, which has no mask folder.", images)
    return _picked(parts, name, role, folder)


def _annotated(folder: Path, name: str, role: Role | None) -> list[Layout]:
    """Photos with labelme's or COCO's JSON files, which lie beside them or in a folder such as `annotations`."""
    photos = _photo_folder(folder)
    places = [folder, *_named(_subfolders(folder), (*_MASK_FOLDERS, "json", "jsons", "labelme"))]
    for place in places if _image_stems(photos) else ():
        if _holds_labelme(place):
            return [Layout(name, photos, place)]
    files = [file for place in places for file in _json_files(place)]
    predicted = [file for file in files if is_uncorrected(file)]
    files = [file for file in files if file not in predicted]
    parts = {}
    for file in [file for file in files if file.name.startswith("instances")] or files:
        if (images := _photos_of(file, folder, places)) and _has_keys(file, "images", "annotations"):
            parts[file.stem] = Layout(f"{name}-{file.stem.removeprefix('instances_')}", images, file)
    if predicted and not parts:
        fix = "Correct it, or name the file itself to take it as ground truth."
        raise UserError(f"{predicted[0]} holds objects that cod-jax predicted. {fix}", predicted[0])
    if len(parts) > 1 and not all(map(hinted_role, parts)):
        rivals = [layout.masks for layout in parts.values()]
        fix = f"Name the one to use, as IMAGES{SEPARATOR}FILE."
        raise UserError(f"{' and '.join(map(str, rivals))} could each hold the masks. {fix}", *rivals)
    return _picked(parts, name, role, folder)


def _photo_folder(folder: Path) -> Path:
    return next(iter(_named(_subfolders(folder), (*_IMAGE_FOLDERS, "data"))), folder)


def _photos_of(file: Path, folder: Path, places: list[Path]) -> Path | None:
    """The photos in `folder` that go with a COCO file. `places` hold annotations."""
    photos = _photo_folder(folder)
    own = [one for one in [*_subfolders(photos), *_subfolders(folder)] if plain(file.stem).endswith(plain(one.name))]
    own += [one for one in _subfolders(photos) if role_of(one.name) and role_of(one.name) == hinted_role(file.stem)]
    images = next((one for one in own if one not in places), photos)
    return images if images != folder or _image_stems(folder) else recorded_photos(file)


def _picked(parts: dict[str, Layout], name: str, role: Role | None, where: Path) -> list[Layout]:
    """The parts for `role`. A lone one takes the whole's name."""
    layouts = [parts[part] for part in pick_hinted(parts, role, where, _NAME_BOTH)]
    return [layouts[0]._replace(name=name)] if len(layouts) == 1 else layouts


def _may_be_dataset(folder: Path) -> bool:
    """Whether it holds more than the photos or the masks of one."""
    with os.scandir(folder) as entries:
        return any(entry.is_dir() or entry.name.endswith(".json") for entry in entries) or _holds_both(folder)


def _holds_both(folder: Path) -> bool:
    """Whether photos and `_mask` files lie side by side."""
    return len({has_mask_suffix(stem) for stem in _image_stems(folder)}) == 2


def _holds_labelme(folder: Path) -> bool:
    return any(_has_keys(file, "shapes", "imagePath") for file in _json_files(folder)[:5])


def _has_keys(file: Path, *keys: str) -> bool:
    """Parsing a large JSON file takes many times longer than this, and its reader will name any fault."""
    data = file.read_bytes()
    return all(f'"{key}"'.encode() in data for key in keys)


def _json_files(folder: Path) -> list[Path]:
    return sorted(folder / name for name in os.listdir(folder) if is_image_name(name, [".json"]))


def _image_stems(folder: Path) -> list[str]:
    return [name.rpartition(".")[0] for name in os.listdir(folder) if is_image_name(name)]


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry.path) for entry in entries if entry.is_dir() and not is_junk(entry.name))


def _named(folders: Iterable[Path], names: tuple[str, ...]) -> list[Path]:
    return sorted((one for one in folders if plain(one.name) in names), key=lambda one: names.index(plain(one.name)))


def _without(words: str, name: str) -> str:
    """What is left of a name that begins or ends with one of the words, or else nothing."""
    rest, found = re.subn(f"^({words})|({words})$", "", name, count=1, flags=re.IGNORECASE)
    return rest.strip("-_ ") if found else ""
