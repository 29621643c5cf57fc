"""The one reader of photos and predicted maps. What a ground-truth mask's values mean is decided in `masks`.

Results are upright, as a viewer shows them. They may be read-only, or share memory with an array that was passed in.
"""

import hashlib
import io
import json
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from input_pipeline.arrays import is_array, one_image
from input_pipeline.decoding import Decoded, decode, header, orientation, stored_size
from input_pipeline.depth import exposed, narrowed, to_8_bits
from input_pipeline.errors import UserError, log
from input_pipeline.image_files import Encoded, File, file_digest, name_of, unreadable

SOFTWARE = "cod-jax"
"""The `Software` text of the predictions that we write, by which they are told from ground truth."""

Source = File | Image.Image | np.ndarray
"""Any array-like, such as JAX's or PyTorch's, serves as a NumPy array does."""


class Photo(NamedTuple):
    """A photo, with what a picture made from it should keep."""

    rgb: np.ndarray  # uint8 (H, W, 3).
    alpha: np.ndarray | None  # uint8 (H, W), if any pixel is less than opaque.
    icc_profile: bytes | None  # Only a profile that describes `rgb`: a grey or CMYK one no longer does.
    frames: int  # How many the file holds. `rgb` is the first.


class Map(NamedTuple):
    """A predicted map. Only the other maps of its set can tell whether a 1 is an object, or a probability of 1/255."""

    levels: np.ndarray  # uint8 (H, W).
    ones: np.ndarray | None  # bool (H, W), if the map stores whole numbers, none above 1, and is not ours.


def read_image(source: Source) -> np.ndarray:
    """A photo as uint8 (H, W, 3). Alpha is dropped, and deeper samples are scaled."""
    return as_rgb(decoded(source).pixels, source)


def read_photo(source: Source) -> Photo:
    """Like `read_image`, with the photo's transparency, colour profile and number of frames."""
    pixels, _, frames, profile = decoded(source)
    alpha = None
    if isinstance(pixels, Image.Image):
        alpha = np.asarray(in_mode(pixels, "RGBA").getchannel("A")) if pixels.has_transparency_data else None
    elif pixels.shape[2:] == (4,):
        alpha = to_8_bits(pixels[..., 3], source)
    alpha = alpha if alpha is not None and alpha.min() < 255 else None
    return Photo(as_rgb(pixels, source), alpha, profile if profile and profile[16:20] == b"RGB " else None, frames)


def read_map(source: Source) -> np.ndarray:
    """A predicted probability map as uint8 (H, W), with no stretching."""
    return read_prediction(source).levels


def read_prediction(source: Source) -> Map:
    """Like `read_map`, and also tells whether the map could be a mask of zeros and ones."""
    pixels, _, frames, _ = decoded(source)
    note_frames(source, frames)
    whole = isinstance(pixels, Image.Image) or pixels.dtype.kind in "iu"
    stored = None
    if isinstance(pixels, np.ndarray):
        stored = pixels if pixels.ndim == 2 else None
        pixels = to_8_bits(narrowed(pixels), source)
        pixels = pixels if pixels.ndim == 2 else Image.fromarray(pixels)
    elif has_label_palette(pixels):
        stored = np.asarray(pixels)
    levels = pixels if isinstance(pixels, np.ndarray) else np.asarray(in_mode(alpha_or_colour(pixels), "L"))
    stored = levels if stored is None else stored
    is_mask = whole and stored.max() <= 1 and not (isinstance(source, str | os.PathLike) and is_our_picture(source))
    return Map(levels, stored > 0 if is_mask else None)


def image_size(source: File) -> tuple[int, int]:
    """The upright (height, width), from the header alone."""
    return stored_size(source)


def pixel_count(source: Any) -> int:
    """How many pixels reading it will take, or 0 if it cannot be read: the reading then names the fault."""
    if isinstance(source, Image.Image):
        return source.width * source.height
    if is_array(source):
        return math.prod(sorted(np.shape(source))[-2:])
    try:
        return math.prod(stored_size(source)) if isinstance(source, str | os.PathLike | Encoded) else 0
    except UserError:
        return 0


def content_id(source: File | np.ndarray) -> str:
    """A digest of a file's bytes, or of an array's shape and values. Neither its name nor its place counts."""
    if isinstance(source, np.ndarray):
        return hashlib.sha256(f"{source.dtype}{source.shape}".encode() + source.tobytes()).hexdigest()
    return file_digest(source)


def is_plain_photo(source: Encoded) -> bool:
    """Whether this is a whole, upright, 8-bit RGB JPEG or PNG, which any other decoder reads as `read_image` does."""
    if not source.data.startswith((b"\xff\xd8", b"\x89PNG")):
        return False
    with header(source) as image:
        whole = source.data[24] == 8 if image.format == "PNG" else b"\xff\xd9" in source.data[-4096:]
        return whole and image.format in ("JPEG", "PNG") and image.mode == "RGB" and orientation(image) == 1


def write_png(
    path: str | os.PathLike[str] | io.BytesIO,
    array: np.ndarray,
    text: Mapping[str, str] | None = None,
    icc_profile: bytes | None = None,
) -> None:
    """Writes uint8 grey, RGB or RGBA. The lightest compression is several times faster than the default."""
    info = PngImagePlugin.PngInfo()
    for key, value in (text or {}).items():
        info.add_text(key, value)
    try:
        Image.fromarray(array).save(path, format="PNG", compress_level=1, pnginfo=info, icc_profile=icc_profile)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.", name_of(path)) from error


def png_text(path: str | os.PathLike[str]) -> dict[str, str]:
    """The text that `write_png` stored, without decoding a pixel. Any other file, or a missing one, has none."""
    try:
        with PngImagePlugin.PngImageFile(os.fspath(path)) as image:
            return {str(key): str(value) for key, value in image.info.items() if isinstance(value, str)}
    except (OSError, SyntaxError, ValueError):
        return {}


def write_jpeg(
    file: io.BytesIO, rgb: np.ndarray, text: Mapping[str, str], icc_profile: bytes | None, quality: int
) -> None:
    """Writes uint8 RGB, with the text as JSON in the file's comment."""
    Image.fromarray(rgb).save(file, "JPEG", quality=quality, comment=json.dumps(text), icc_profile=icc_profile)


def picture_text(path: str | os.PathLike[str]) -> dict[str, str]:
    """Like `png_text`, and also for a file of `write_jpeg`."""
    try:
        with JpegImagePlugin.JpegImageFile(os.fspath(path)) as image:
            return {key: str(value) for key, value in json.loads(image.info["comment"]).items()}
    except (OSError, SyntaxError, ValueError, KeyError, AttributeError):
        return png_text(path)


def is_our_picture(path: str | os.PathLike[str]) -> bool:
    """Whether its `Software` text is ours. Most files are ruled out by their first bytes, which is quicker."""
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
    except OSError:
        return False
    may_be_ours = SOFTWARE.encode() in start or b"ICC_PROFILE" in start  # In a JPEG, a colour profile comes first.
    return may_be_ours and picture_text(path).get("Software") == SOFTWARE


def decoded(source: Any) -> Decoded:
    """Any source's samples, as a PIL image or as an (H, W), (H, W, 3) or (H, W, 4) array."""
    if is_array(source):
        return Decoded(one_image(source))
    if not isinstance(source, str | os.PathLike | Encoded | Image.Image):
        raise UserError(f"Expected a path, a PIL image or an array, but got {type(source).__name__}.")
    result = decode(source)
    if isinstance(pixels := result.pixels, Image.Image):
        return result
    try:  # A saved tensor often keeps its batch of one.
        return result._replace(pixels=one_image(pixels[0] if pixels.ndim == 4 and len(pixels) == 1 else pixels))
    except UserError as error:
        raise unreadable(source, f"it holds an array of shape {pixels.shape}, which is not one image") from error


def note_frames(source: object, frames: int) -> None:
    if frames > 1:
        log.warning("%s has %d frames. Using the first, and leaving out the rest.", name_of(source), frames)


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # `convert` would copy.


def alpha_or_colour(image: Image.Image) -> Image.Image:
    """The alpha channel if it draws a shape, and otherwise the image without it."""
    if not image.has_transparency_data:
        return image
    image = in_mode(image, "RGBA")
    alpha = image.getchannel("A")
    return alpha if np.asarray(alpha).min() <= 128 else image.convert("RGB")


def has_label_palette(image: Image.Image) -> bool:
    """Whether its indices are labels, with 0 as black, as in Pascal VOC. Other palettes only store greys or colours."""
    if image.mode != "P":
        return False
    colours = np.zeros((256, 3), int)
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    colours[: len(palette)] = palette
    used = colours[np.flatnonzero(image.histogram())]
    if image.has_transparency_data:  # Then the background is what is transparent, and that must be index 0.
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        if np.asarray(image)[alpha <= 128].any():
            return False
    return not colours[0].any() and (not used.any() or np.ptp(used, axis=1).max() >= 32)


def as_rgb(pixels: Image.Image | np.ndarray, source: object) -> np.ndarray:
    if isinstance(pixels, Image.Image):
        # Pillow warns when a palette with transparency goes straight to RGB.
        return np.asarray(in_mode(in_mode(pixels, "RGBA") if pixels.mode == "P" else pixels, "RGB"))
    samples = pixels[..., :3] if pixels.ndim == 3 else pixels
    is_deep = samples.dtype.str[1:] == "u2" or (samples.dtype.kind == "i" and not is_array(source))
    levels = exposed(samples) if is_deep else to_8_bits(samples, source)
    return np.dstack([levels] * 3) if levels.ndim == 2 else np.ascontiguousarray(levels)
