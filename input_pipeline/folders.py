"""Finding the images in a folder, and pairing them with masks by name, never by sort order."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from input_pipeline.errors import UserError, log

EXTENSIONS = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm", ".pgm")
)
MASK_SUFFIXES = ("_mask", "_gt", "-mask", "-gt", "_segmentation")

_JUNK_FOLDERS = ("__MACOSX", "@eaDir")  # Thumbnails and resource forks, under the names of the real images.
_LISTED = 8

Pair = tuple[str, Path, Path]


class Pairing(NamedTuple):
    """The (key, image or prediction, mask) triples in key order, and the files left over on each side."""

    pairs: list[Pair]
    without_mask: list[Path]
    spare_masks: list[Path]


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that an operating system or editor left behind."""
    return name.startswith(".") or name in _JUNK_FOLDERS


def is_image_name(name: str) -> bool:
    """Whether a file of this name counts as an image. Its format is later read from its content."""
    return not is_junk(name) and os.path.splitext(name)[1].lower() in EXTENSIONS


def list_images(folder: str | os.PathLike[str]) -> dict[str, Path]:
    """Every image under `folder`, sorted by key: its relative POSIX path without the extension.

    Files that would share a key keep their extensions (`a.jpg`, `a.png`), and are numbered if that is not enough,
    so outputs named `<key>.png` stay apart even on a file system that ignores case.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise UserError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}. Give a folder.")
    names = sorted(_walk(folder, "", frozenset()))
    stems = [name.rpartition(".")[0] for name in names]
    uses = Counter(map(_folded, stems))
    taken = {stem for stem, count in uses.items() if count == 1}
    images = {}
    for name, key in zip(names, stems, strict=True):
        if uses[_folded(key)] > 1:
            key, number = name, 1
            while _folded(key) in taken:
                number += 1
                key = f"{name}~{number}"
            taken.add(_folded(key))
        images[key] = folder / name
    return dict(sorted(images.items()))


def pair_folders(
    first: str | os.PathLike[str], masks: str | os.PathLike[str], *, every_mask: bool = False
) -> list[Pair]:
    """The (key, image or prediction, mask) triples of two folders, under the keys that `list_images(first)` gives.

    Args:
        first: A folder of images or of predictions.
        masks: A folder of masks.
        every_mask: Whether each mask needs a partner, as in scoring. Otherwise each image does. Files left over on
            the other side are listed in a note.
    """
    pairs, without_mask, spare_masks = match_folders(first, masks)
    if not pairs and not (without_mask and spare_masks):
        raise UserError(f"No images in {masks if without_mask else first}. Give a folder of image files.")
    noun = "prediction" if every_mask else "image"
    no_mask = f"{counted(len(without_mask), noun)} with no mask in {masks}: {listed(without_mask, first)}."
    no_partner = f"{counted(len(spare_masks), 'mask')} with no {noun} in {first}: {listed(spare_masks, masks)}."
    if spare_masks if every_mask else without_mask:
        fix = "Files pair by name: x.jpg with x.png, x_mask.png or x_gt.png. Add what is missing, or move these away."
        raise UserError(f"{no_partner if every_mask else no_mask}\n{fix}")
    if without_mask or spare_masks:
        log.warning("Leaving out %s", no_mask if every_mask else no_partner)
    return pairs


def match_folders(first: str | os.PathLike[str], masks: str | os.PathLike[str]) -> Pairing:
    """Pairs what can be paired, and reports the rest without judging it."""
    images, mask_files = list_images(first), list_images(masks)
    if os.path.samefile(first, masks):
        suffixed = {key: path for key, path in mask_files.items() if has_mask_suffix(key)}
        if 0 < len(suffixed) < len(images):
            images, mask_files = {key: path for key, path in images.items() if key not in suffixed}, suffixed
    partner = _match_keys(images, mask_files)
    used = set(partner.values())
    return Pairing(
        [(key, path, mask_files[partner[key]]) for key, path in images.items() if key in partner],
        [path for key, path in images.items() if key not in partner],
        [path for key, path in mask_files.items() if key not in used],
    )


def has_mask_suffix(stem: str) -> bool:
    """Whether a name such as `frog_mask` marks its file as a mask."""
    return stem.lower().endswith(MASK_SUFFIXES)


def counted(count: int, noun: str) -> str:
    """For example `1 mask` or `2,026 masks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(paths: Collection[Path], folder: str | os.PathLike[str]) -> str:
    """The first few paths, relative to `folder`, on one line."""
    shown = ", ".join(path.relative_to(folder).as_posix() for path in list(paths)[:_LISTED])
    return shown if len(paths) <= _LISTED else f"{shown} and {len(paths) - _LISTED:,} more"


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    """Follows links, which is how big datasets are assembled, but not those that lead back up."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                if is_image_name(entry.name):
                    yield prefix + entry.name
            elif not is_junk(entry.name):
                yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", above | {real})


def _folded(key: str) -> str:
    """The name as macOS and Windows compare it. Archives made on macOS also spell accents differently."""
    return unicodedata.normalize("NFC", key).casefold()


def _match_keys(images: Collection[str], masks: Collection[str]) -> dict[str, str]:
    """Maps image keys to mask keys. Stricter rules go first, and a rule that fits two files pairs neither."""
    views: list[Callable[[str], str]] = [str, _folded]
    if not all(any("/" in key for key in keys) for keys in (images, masks)):
        # Only where one side is flat: cats/1 must never take the mask of dogs/1.
        views.append(lambda key: _folded(key).rpartition("/")[2])
    partner: dict[str, str] = {}
    used: set[str] = set()
    for view in views:
        if len(partner) == min(len(images), len(masks)):
            break
        by_name = _unambiguous((view(key), key) for key in images)
        mask_names = [(view(key), key) for key in masks]
        candidates = []
        for suffix in ("", *MASK_SUFFIXES):
            stripped = _unambiguous(
                (name[: len(name) - len(suffix)], key) for name, key in mask_names if name.lower().endswith(suffix)
            )
            candidates.append([(by_name[name], key) for name, key in stripped.items() if name in by_name])
        # The folder's main convention goes first, in case an image's own name ends like a mask's.
        for matches in sorted(candidates, key=len, reverse=True):
            for image, mask in matches:
                if image not in partner and mask not in used:
                    partner[image] = mask
                    used.add(mask)
    return partner


def _unambiguous(named: Iterable[tuple[str, str]]) -> dict[str, str]:
    groups = defaultdict(list)
    for name, key in named:
        groups[name].append(key)
    return {name: keys[0] for name, keys in groups.items() if len(keys) == 1}
