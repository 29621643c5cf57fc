"""Predicted masks, and pictures made from them.

Each file carries its own origin and checksum, so there is no manifest to fall behind when a long run is killed.
"""

import contextlib
import io
import itertools
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import PngImagePlugin

from cod_jax.storage.replacing import (
    FOREIGN,
    OTHER_MODEL,
    Origin,
    Ours,
    check_folder,
    check_replaceable,
    is_empty,
    objection,
    refusal,
)
from input_pipeline.decoding import decode
from input_pipeline.errors import UserError
from input_pipeline.folders import is_image_name
from input_pipeline.images import SOFTWARE, picture_text, write_jpeg, write_png
from input_pipeline.storage import replacing

JPEG_SUFFIX, JPEG_QUALITY = ".jpg", 80

_KEYS = {"model": "cod-jax model", "setting": "cod-jax setting", "input": "cod-jax photo"}
_JPEG_START, _JPEG_COMMENT, _JPEG_END = b"\xff\xd8", b"\xff\xfe", b"\xff\xd9"
_PNG_END_BYTES = 12  # Its last chunk, which holds no data.

# Two runs of one model differ by rounding, which can also move an outline by a pixel here and there.
_ROUNDING_LEVELS, _MOVED_SHARE = 8, 1e-3


def read_origin(path: Path) -> Ours | None:
    """What a picture's header says of it. None if we did not write it."""
    text = picture_text(path)
    if text.get("Software") != SOFTWARE:
        return None
    if _KEYS["model"] not in text:
        return Ours()
    return Ours(Origin(**{field: text.get(key, "") for field, key in _KEYS.items()}))


def check_pictures(
    outputs: Iterable[Path], origin_of: Callable[[Path], Origin], overwrite: bool = False, roots: Iterable[Path] = ()
) -> None:
    """Refuses, before any work, to replace what must stay, or to write beside another model's or foreign pictures.

    `origin_of` gives the origin of a planned output. It is asked only about the first, and those that exist.
    No other folder under `roots` may hold another model's pictures either, since a tree is scored as a whole.
    """
    planned = dict.fromkeys(outputs)
    folders = dict.fromkeys(path.parent for path in planned)
    for folder in folders:
        check_folder(folder, "--out")
    if overwrite or not planned:
        return
    first = origin_of(next(iter(planned)))
    staying: dict[Path, Origin | None] = {}
    for path in (path for folder in folders for path in sorted(folder.glob("*")) if is_image_name(path.name)):
        if path in planned:
            check_replaceable(path, lambda path: objection(inspect_picture(path), origin_of(path)), "--out", overwrite)
        elif found := read_origin(path):
            staying[path] = found.origin
        elif not is_empty(path):  # It may be ground truth, and a mask beside it be taken for that.
            raise refusal(path, FOREIGN, "--out")
    for folder in {Path(folder) for root in roots for folder, _, _ in os.walk(root)} - folders.keys():
        pictures = (path for path in folder.iterdir() if path.suffix in (".png", JPEG_SUFFIX))
        origins = ((path, found.origin) for path in pictures if (found := read_origin(path)))
        staying.update(itertools.islice(origins, 1))
    # Pictures that name no model count as this one's if it has others here, or is about to show that it made them.
    is_known_here = any(staying.values()) or any(path.exists() for path in planned)
    for path, origin in staying.items():
        if origin and not origin.has_model_of(first):
            raise refusal(path, OTHER_MODEL, "--out")
        if not is_known_here:
            raise refusal(path, "does not say which model made it", "--out")


def write_picture(
    path: Path,
    array: np.ndarray,
    origin: Origin,
    overwrite: bool = False,
    icc_profile: bytes | None = None,
    jpeg_quality: int = JPEG_QUALITY,
) -> None:
    """Writes a PNG or, by its name, a JPEG, whole or not at all.

    A picture that does not name its model is replaced only by one like it.
    """
    text = {"Software": SOFTWARE, **{key: getattr(origin, field) for field, key in _KEYS.items()}}
    encoded = io.BytesIO()
    if path.suffix == JPEG_SUFFIX:
        write_jpeg(encoded, array, text, icc_profile, jpeg_quality)
        body = encoded.getbuffer()[: -len(_JPEG_END)]
    else:
        write_png(encoded, array, text, icc_profile)
        body = encoded.getbuffer()[:-_PNG_END_BYTES]
    check_replaceable(
        path, lambda _: objection(inspect_picture(path), origin, lambda: _shows(path, array)), "--out", overwrite
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as temporary, temporary.open("wb") as file:
            file.writelines([body, _ending(body)])
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.", path) from error


def _ending(body: bytes | memoryview) -> bytes:
    """The checksum of all the bytes before it, and the end. Checking those is far quicker than decoding the pixels."""
    checksum = b"cod-jax checksum\0%08x" % zlib.crc32(body)
    if body[:2] == _JPEG_START:
        return _JPEG_COMMENT + (2 + len(checksum)).to_bytes(2) + checksum + _JPEG_END
    chunks = io.BytesIO()
    PngImagePlugin.putchunk(chunks, b"tEXt", checksum)
    PngImagePlugin.putchunk(chunks, b"IEND")
    return chunks.getvalue()


def inspect_picture(path: Path) -> Ours | None:
    """`read_origin`, and whether the file has changed since."""
    found = read_origin(path)
    if found is None or found.origin is None:
        return found
    content = path.read_bytes()
    return Ours(found.origin, edited=not content.endswith(_ending(memoryview(content)[: -len(_ending(content[:2]))])))


def _shows(path: Path, array: np.ndarray) -> bool:
    with contextlib.suppress(UserError):
        if (old := np.asarray(decode(path).pixels)).shape == array.shape:
            return bool((np.maximum(old, array) - np.minimum(old, array) > _ROUNDING_LEVELS).mean() <= _MOVED_SHARE)
    return False
