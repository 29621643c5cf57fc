"""Finding the images in a folder, and pairing them with masks."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from input_pipeline.errors import UserError, log
from input_pipeline.matching import has_mask_suffix, match_keys
from input_pipeline.names import unique_names

_PHOTOS = ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .avif .heic .heif .hif .ppm .pgm"
EXTENSIONS = frozenset(_PHOTOS.split())

_VIDEOS = ".mp4 .m4v .mov .avi .mkv .webm .wmv .mpg .mpeg .mts .m2ts .ts .3gp .3g2 .flv .asf"
VIDEO_EXTENSIONS = frozenset(_VIDEOS.split())

# Pictures that are not read, and so must be named.
_RAW = ".dng .raw .cr2 .cr3 .crw .nef .nrw .arw .sr2 .srf .orf .rw2 .raf .pef .srw .x3f .gpr .3fr .iiq .rwl .erf .mrw"
_OTHER = (
    ".jxl .jxr .jp2 .j2k .jpx .jpf .jif .jfi .mpo .apng .heics .avifs .psd .xcf .exr .hdr .tga .pcx .pbm .pnm .pam "
    ".pfm .qoi .dib .dds .svg .dcm .nii .nii.gz .nrrd .mha .fits .czi .nd2 .lif .lsm .svs .ndpi .btf .insp "
    ".ogv .mxf .h264 .hevc"
)
_UNREAD = tuple(f"{_VIDEOS} {_RAW} {_OTHER}".split())
# Thumbnails and resource forks under the real images' names, deleted files, and what only the system may open.
_JUNK_FOLDERS = ("__macosx", "@eadir", "$recycle.bin", "#recycle", "lost+found", "system volume information")
_LISTED = 8

Pair = tuple[str, Path, Path]


class Listing(NamedTuple):
    """A folder's images by key, and the videos and pictures of other formats that lie among them."""

    images: dict[str, Path]
    skipped: list[Path]


class Pairing(NamedTuple):
    """The (key, image or prediction, mask) triples in key order, and the files left over."""

    pairs: list[Pair]
    without_mask: list[Path]
    spare_masks: list[Path]
    skipped: list[Path]


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that an operating system or editor left behind."""
    return name.startswith(".") or name.lower() in _JUNK_FOLDERS


def is_image_name(name: str, extensions: Collection[str] = EXTENSIONS) -> bool:
    """Whether a file of this name counts as an image. Its format is later read from its content."""
    return not is_junk(name) and os.path.splitext(name)[1].lower() in extensions


def is_video_name(path: str | os.PathLike[str]) -> bool:
    return os.path.splitext(path)[1].lower() in VIDEO_EXTENSIONS


def scan(folder: str | os.PathLike[str], extensions: Collection[str] = EXTENSIONS) -> Listing:
    """Every image under `folder`, sorted by key: its relative POSIX path without the extension.

    Files that would share a key keep their extensions (`a.jpg`, `a.png`), and are numbered if that is not enough,
    so outputs named `<key>.png` stay apart even on a file system that ignores case. A video never changes the key
    of the photo that a camera took with it.
    """
    folder = Path(folder)
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {problem}. Give a folder.", folder)
    files = sorted(_walk(folder, "", frozenset()))
    names = [name for name in files if os.path.splitext(name)[1].lower() in extensions]
    photos, videos = ([name for name in names if is_video_name(name) == wanted] for wanted in (False, True))
    keys = unique_names(((name.rpartition(".")[0], name) for name in photos), "{}~{}")
    keys += unique_names(((name.rpartition(".")[0], name) for name in videos), "{}~{}", taken=keys)
    images = {key: folder / name for key, name in sorted(zip(keys, photos + videos, strict=True))}
    others = sorted(set(files).difference(names))
    return Listing(images, [folder / name for name in others if _is_unread_picture(folder, name)])


def list_images(folder: str | os.PathLike[str], videos: bool = False) -> dict[str, Path]:
    """`scan`'s images, and its videos if they are wanted, with a note that names what was skipped."""
    images, skipped = scan(folder, EXTENSIONS | VIDEO_EXTENSIONS if videos else EXTENSIONS)
    note_skipped(skipped)
    return images


def note_skipped(skipped: Collection[Path]) -> None:
    """Names every one, by folder."""
    for folder in dict.fromkeys(path.parent for path in skipped):
        names = [path.name for path in skipped if path.parent == folder]
        what = counted(len(names), "file")
        kinds = "videos, or formats" if any(map(is_video_name, names)) else "formats"
        log.warning("Leaving out %s in %s (%s that are not read): %s.", what, folder, kinds, ", ".join(names))


def pair_folders(
    first: str | os.PathLike[str], masks: str | os.PathLike[str], *, every_mask: bool = False
) -> list[Pair]:
    """The (key, image or prediction, mask) triples of two folders.

    Args:
        first: A folder of images or of predictions.
        masks: A folder of masks.
        every_mask: Whether each mask needs a partner, as in scoring. Otherwise each image does. Files left over on
            the other side are listed in a note.
    """
    return complete_pairs(match_folders(first, masks), first, masks, every_mask)


def complete_pairs(
    pairing: Pairing, first: str | os.PathLike[str], masks: str | os.PathLike[str], every_mask: bool = False
) -> list[Pair]:
    """The pairs, unless a file that needs a partner lacks one."""
    pairs, without_mask, spare_masks, skipped = pairing
    note_skipped(skipped)
    if not pairs and not (without_mask and spare_masks):
        folder = masks if without_mask else first
        raise UserError(f"No images in {folder}. Give a folder of image files.", folder)
    noun = "prediction" if every_mask else "image"
    no_mask = f"{counted(len(without_mask), noun)} with no mask in {masks}: {listed(without_mask, first)}."
    no_partner = f"{counted(len(spare_masks), 'mask')} with no {noun} in {first}: {listed(spare_masks, masks)}."
    if spare_masks if every_mask else without_mask:
        fix = "Files pair by name: x.jpg with x.png, x_mask.png or x_gt.png. Add what is missing, or move these away."
        raise UserError(f"{no_partner if every_mask else no_mask}\n{fix}", first, masks)
    if without_mask or spare_masks:
        log.warning("Leaving out %s", no_mask if every_mask else no_partner)
    return pairs


def match_folders(first: str | os.PathLike[str], masks: str | os.PathLike[str]) -> Pairing:
    """Pairs what can be paired, and reports the rest unjudged. A folder with no image may hold `.npy` files."""
    images, mask_files = (found if (found := scan(one)).images else scan(one, [".npy"]) for one in (first, masks))
    if not os.path.samefile(first, masks):
        return match_listings(images, mask_files)
    suffixed = {key: path for key, path in images.images.items() if has_mask_suffix(key)}
    if 0 < len(suffixed) < len(images.images):
        images = images._replace(images={key: path for key, path in images.images.items() if key not in suffixed})
        return match_listings(images, Listing(suffixed, []))
    return match_listings(images, Listing(images.images, []))


def match_listings(first: Listing, masks: Listing) -> Pairing:
    matches = match_keys(first.images, masks.images)
    used = {mask for _, mask in matches.values()}
    return Pairing(
        sorted((key, first.images[image], masks.images[mask]) for image, (key, mask) in matches.items()),
        [path for key, path in first.images.items() if key not in matches],
        [path for key, path in masks.images.items() if key not in used],
        list(dict.fromkeys(first.skipped + masks.skipped)),
    )


def counted(count: int, noun: str) -> str:
    """For example `1 mask` or `2,026 masks`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(paths: Collection[Path], folder: str | os.PathLike[str]) -> str:
    """The first few paths, relative to `folder`, on one line."""
    shown = ", ".join(Path(os.path.relpath(path, folder)).as_posix() for path in list(paths)[:_LISTED])
    return shown if len(paths) <= _LISTED else f"{shown} and {len(paths) - _LISTED:,} more"


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    """Follows links, which is how big datasets are assembled, but not those that lead back up."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_junk(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", above | {real})
            else:
                yield prefix + entry.name


def _is_unread_picture(folder: Path, name: str) -> bool:
    """By its extension; or, for a download that has none, by the first bytes of a JPEG or a PNG."""
    if "." in name.rpartition("/")[2] or not (folder / name).is_file():
        return name.lower().endswith(_UNREAD)
    try:
        with open(folder / name, "rb") as file:
            return file.read(4).startswith((b"\xff\xd8\xff", b"\x89PNG"))
    except OSError:
        return False
