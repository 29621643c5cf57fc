"""Which files `cod predict` reads, and what it calls them. Nothing here needs JAX."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cod_jax.storage.receipts import receipt_of
from input_pipeline.coco_files import FRAMES_MARK
from input_pipeline.errors import UserError, log
from input_pipeline.folders import counted, is_video_name, list_images, listed
from input_pipeline.images import is_our_picture
from input_pipeline.names import unique_names


class Input(NamedTuple):
    """A photo or a clip.

    Attributes:
        name: Its path below the folder that holds all the inputs, which is what tables call it.
        key: What its pictures are named after. Keys are distinct, so no output overwrites another.
    """

    path: Path
    name: str
    key: str


def find_inputs(inputs: Sequence[Path], root: Path) -> list[Input]:
    """Files of one name that come from different inputs have their pictures under the names of their folders."""
    choices: dict[str, tuple[str, str]] = {}
    stems = Counter(given.parent / given.stem for given in set(inputs))
    for given in inputs:
        if not given.exists():
            raise UserError(f"{given} does not exist.", given)
        # As in a folder, a clip never changes the key of the photo that a camera took with it.
        own = given.name if is_video_name(given) and stems[given.parent / given.stem] > 1 else given.stem
        files, folder = (_files_in(given), given) if given.is_dir() else ({own: given}, given.parent)
        if not files:
            raise UserError(f"{given} holds no images or clips.", given)
        folder_name = folder.resolve().name
        for key, path in files.items():
            choices.setdefault(os.path.abspath(path), (key, f"{folder_name}/{key}".lstrip("/")))
    start, keys = len(os.path.join(root, "")), unique_names(choices.values())
    found = (Input(Path(path), path[start:].replace(os.sep, "/"), key) for path, key in zip(choices, keys, strict=True))
    return sorted(found, key=lambda one: one.name)


def _files_in(folder: Path) -> dict[str, Path]:
    """Without what earlier jobs wrote in its subfolders, such as crops, which would count their animals twice."""
    files = list_images(folder, videos=True)
    by_folder = defaultdict(list)
    for key, path in files.items():
        by_folder[os.path.dirname(key)].append(path)
    # Each folder's first file is asked first, since to open every photo of a card would slow each start.
    suspects = [within for within, paths in by_folder.items() if _is_output(paths[0])]
    if len(suspects) == len(by_folder):  # The folder that was given is itself one of outputs.
        return files
    ours = {path: within for within in suspects if within for path in by_folder[within] if _is_output(path)}
    frames = {one for one in suspects if any((folder / up / FRAMES_MARK).exists() for up in Path(one, "x").parents)}
    if unexpected := [path for path, within in ours.items() if within not in frames]:
        count, names = counted(len(unexpected), "file"), listed(unexpected, folder)
        log.warning("Leaving out %s that cod-jax wrote in %s: %s.", count, folder, names)
    return {key: path for key, path in files.items() if path not in ours}


def _is_output(path: Path) -> bool:
    return is_our_picture(path) or receipt_of(path).exists()
