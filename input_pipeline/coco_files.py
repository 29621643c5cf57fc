"""The COCO files that `cod predict` writes: where their photos and frames lie, and whether anyone corrected them."""

import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from input_pipeline.images import SOFTWARE

FRAMES_MARK = ".cod-frames"
"""The file that marks a folder of clips' frames. It lies beside its COCO file, whose names for them begin with it."""

_INFO = b',\n"info": '
_PHOTOS, _CHECKSUM = "cod_jax_photos", "cod_jax_checksum"


def frames_folder(file: Path) -> Path:
    return file.with_name(f"{file.stem}-frames")


def mark_frames_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FRAMES_MARK).touch()


def write_coco_file(path: Path, parts: Iterable[str], photos: Path) -> None:
    """`parts` is the text of a JSON object, but for its end. The `info` is added, with the way to `photos`."""
    checksum = 0
    with path.open("wb") as file:
        for part in map(str.encode, parts):
            checksum = zlib.crc32(part, checksum)
            file.write(part)
        place = os.path.relpath(photos.resolve(), path.parent.resolve()) if photos.drive == path.drive else photos
        info = {"description": f"Predicted by {SOFTWARE}", _PHOTOS: Path(place).as_posix(), _CHECKSUM: checksum}
        file.writelines([_INFO, json.dumps(info).encode(), b"}\n"])


def is_ours(content: Any) -> bool:
    """Whether a parsed file began as a prediction of ours. Labelling tools drop the record of that."""
    return isinstance(content.get("info"), dict) and _PHOTOS in content["info"]


def is_uncorrected(file: Path) -> bool:
    """Whether it is a prediction of ours, just as it was written."""
    body, _, info = file.read_bytes().rpartition(_INFO)
    return bool(body) and f'"{_CHECKSUM}": {zlib.crc32(body)}}}'.encode() in info


def recorded_photos(file: Path) -> Path | None:
    """The folder of photos that the file names, if it is there."""
    try:
        folder = (file.parent / json.loads(file.read_bytes())["info"][_PHOTOS]).resolve()
    except (ValueError, TypeError, LookupError):  # Its reader names any fault.
        return None
    return folder if folder.is_dir() else None
