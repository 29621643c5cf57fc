"""The one reader of photos, masks and predicted maps. Pillow decodes; this module decides what the values mean.

Results are upright, as a viewer shows them. They may be read-only, or share memory with an array that was passed in.
"""

import contextlib
import io
import os
import struct
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from input_pipeline.errors import UserError

MAX_PIXELS = 200_000_000
MASK_THRESHOLD = 128  # PySODMetrics and the MATLAB toolbox take `> 128` as foreground.

_FAINT = 32  # Below this, a grey level is a class label or compression noise, and not a colour someone chose.
_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Encoded(NamedTuple):
    """An image file held in memory, and what to call it in errors."""

    name: str
    data: bytes


Source = str | os.PathLike[str] | Encoded | Image.Image | np.ndarray


def read_image(source: Source) -> np.ndarray:
    """A photo as uint8 (H, W, 3). Alpha is dropped, and deeper samples are scaled."""
    if isinstance(source, np.ndarray):
        pixels = _to_8_bits(_checked(source), "the image array")
        return np.dstack([pixels] * 3) if pixels.ndim == 2 else np.ascontiguousarray(pixels[..., :3])
    with _decoded(source) as (image, _):
        if _is_deep(image):
            return np.dstack([_to_8_bits(_deep_samples(image), _name(source))] * 3)
        if image.mode == "P":  # Pillow warns when a palette with transparency goes straight to RGB.
            image = image.convert("RGBA")
        return np.asarray(_in_mode(image, "RGB"))


def read_map(source: Source) -> np.ndarray:
    """A predicted probability map as uint8 (H, W), with no stretching."""
    if isinstance(source, np.ndarray):
        pixels = _to_8_bits(_narrowed(_checked(source)), "the prediction array")
        if pixels.ndim == 2:
            return pixels
        source = Image.fromarray(pixels)
    with _decoded(source) as (image, _):
        if _is_deep(image):
            return _to_8_bits(_deep_samples(image), _name(source))
        return np.asarray(_in_mode(_alpha_or_colour(image), "L"))


def read_mask(source: Source) -> np.ndarray:
    """A ground-truth mask as bool (H, W): grey above 128, or else whatever stands out from black."""
    if isinstance(source, np.ndarray):
        pixels = _checked(source)
        if pixels.dtype == bool and pixels.ndim == 2:
            return pixels
        source = Image.fromarray(_mask_levels(pixels, "the mask array"))
    with _decoded(source) as (image, lossy):
        if _is_deep(image):
            image = Image.fromarray(_mask_levels(_deep_samples(image), _name(source)))
        image = _alpha_or_colour(image)
        if image.mode == "P" and (labelled := _palette_labels(image)) is not None:
            return labelled
        grey = np.asarray(_in_mode(image, "L"))
        foreground = grey > MASK_THRESHOLD
        if foreground.any():
            return foreground
        if image.mode in ("1", "L"):
            return _dim_foreground(grey, lossy)
        return _dim_foreground(np.asarray(image.convert("RGB")).max(axis=-1), lossy)  # Pure red is only 76 as grey.


def image_size(path: str | os.PathLike[str] | Encoded) -> tuple[int, int]:
    """The upright (height, width), from the header alone."""
    with _opened(path) as image:
        return (image.width, image.height) if _orientation(image) >= 5 else (image.height, image.width)


def is_plain_photo(source: Encoded) -> bool:
    """Whether this is an upright RGB JPEG or PNG, which any other decoder reads as `read_image` does."""
    with _opened(source) as image:
        return image.format in ("JPEG", "PNG") and image.mode == "RGB" and _orientation(image) == 1


def write_png(path: str | os.PathLike[str] | io.BytesIO, array: np.ndarray, software: str = "") -> None:
    """Writes uint8 grey, RGB or RGBA. The lightest compression is several times faster than the default."""
    info = PngImagePlugin.PngInfo()
    if software:
        info.add_text("Software", software)
    try:
        Image.fromarray(array).save(path, format="PNG", compress_level=1, pnginfo=info)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


def _name(source: Source) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return source.name if isinstance(source, Encoded) else getattr(source, "filename", "") or "the image"


def _allow_large_images() -> None:
    """Pillow's own limit is below ours. The check in `_opened` replaces its warning."""
    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextlib.contextmanager
def _opened(source: str | os.PathLike[str] | Encoded | Image.Image) -> Iterator[Image.Image]:
    """Reads the header. A failure to decode, here or in the caller's block, becomes a UserError."""
    if not isinstance(source, str | os.PathLike | Encoded | Image.Image):
        raise UserError(f"Expected a path, a PIL image or a NumPy array, but got {type(source).__name__}.")
    _allow_large_images()
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(source, Image.Image):
                image = source
            else:
                file = io.BytesIO(source.data) if isinstance(source, Encoded) else source
                image = stack.enter_context(Image.open(file))
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except UserError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        limit = MAX_PIXELS // 1_000_000
        raise UserError(f"{_name(source)} is above the limit of {limit} megapixels. Shrink or tile it.") from error
    except UnidentifiedImageError as error:
        raise UserError(f"Cannot read {_name(source)}: it is not an image. Replace or remove it.") from error
    except _DECODER_ERRORS as error:
        reason = getattr(error, "strerror", None) or f"it is damaged ({error}). Replace or remove it"
        raise UserError(f"Cannot read {_name(source)}: {reason}.") from error


@contextlib.contextmanager
def _decoded(source: str | os.PathLike[str] | Encoded | Image.Image) -> Iterator[tuple[Image.Image, bool]]:
    """Yields the upright image, and whether its format adds noise."""
    with _opened(source) as image:
        turn = _UPRIGHT.get(_orientation(image))
        image.load()
        yield image if turn is None else image.transpose(turn), image.format in ("JPEG", "MPO")


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        # The base class's method: the PNG plugin's decodes every pixel, to look for EXIF after them.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except _DECODER_ERRORS:  # Viewers show a photo whose metadata is damaged, unturned.
        return 1
    return orientation if orientation in _UPRIGHT else 1


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # `convert` would copy.


def _is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits of grey, which `convert` would clip."""
    return image.mode.startswith(("I", "F"))


def _deep_samples(image: Image.Image) -> np.ndarray:
    samples = np.asarray(image)
    return samples if image.mode == "F" else samples.clip(0, 65535).astype(np.uint16)


def _checked(array: np.ndarray) -> np.ndarray:
    """The array as (H, W), (H, W, 3) or (H, W, 4)."""
    if array.size == 0 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UserError(f"An image array must be (H, W) or (H, W, C) with 1, 3 or 4 channels, not {array.shape}.")
    return array[..., 0] if array.shape[2:] == (1,) else array


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Booleans as 0/255, and plain integers such as `np.where` gives as uint8."""
    if array.dtype == bool:
        return array * np.uint8(255)
    if array.dtype.kind == "i" and array.min() >= 0 and array.max() <= 255:
        return array.astype(np.uint8)
    return array


def _to_8_bits(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.itemsize == 2:
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if array.dtype.kind != "f":
        raise UserError(f"Cannot read {name}: it is {array.dtype}. Give uint8, uint16, or floats in [0, 1].")
    low, high, slack = array.min(), array.max(), 1e-3  # Resizing overshoots by a rounding error.
    if not (low >= -slack and high <= 1 + slack):
        raise UserError(f"Cannot read {name}: its floats run from {low:g} to {high:g}. Scale them to [0, 1].")
    return np.rint(array * np.float32(255)).astype(np.uint8)


def _mask_levels(array: np.ndarray, name: str) -> np.ndarray:
    """Masks keep 0/1 and 0/255 in wide types too, where scaling would erase them."""
    if array.dtype.kind == "f" and array.max() <= 1:
        return (_to_8_bits(array, name) >= 128) * np.uint8(255)
    if array.dtype.kind in "iuf" and array.min() >= 0 and array.max() <= 255:
        return array.astype(np.uint8, copy=False)
    return _to_8_bits(_narrowed(array), name)


def _alpha_or_colour(image: Image.Image) -> Image.Image:
    """The alpha channel if it draws a shape, and otherwise the image without it."""
    if not image.has_transparency_data:
        return image
    image = _in_mode(image, "RGBA")
    alpha = image.getchannel("A")
    return alpha if np.asarray(alpha).min() <= MASK_THRESHOLD else image.convert("RGB")


def _palette_labels(image: Image.Image) -> np.ndarray | None:
    """The foreground of a mask whose indices are labels, or None if its palette just stores grey levels."""
    used = np.flatnonzero(image.histogram())
    colours = np.zeros((256, 3), int)
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    colours[: len(palette)] = palette
    colours = colours[used]
    if len(used) == 1 or (colours.any() and np.ptp(colours, axis=1).max() < _FAINT):
        return None
    return np.asarray(image) != used[colours.sum(axis=1).argmin()]


def _dim_foreground(levels: np.ndarray, lossy: bool) -> np.ndarray:
    """The foreground of a mask with no bright pixel: 0/1, class labels, a dark colour, or nothing at all."""
    peak = int(levels.max())
    if peak >= 2 * _FAINT and levels.min() < _FAINT:
        return levels > peak // 2
    if peak == 0 or lossy or levels.min() > 1:
        return np.zeros(levels.shape, bool)
    labelled = levels > 0
    # Labels fill regions. Noise left by an earlier JPEG changes from one pixel to the next.
    changes = np.count_nonzero(levels[:, 1:] != levels[:, :-1])
    return labelled if peak == 1 or 2 * changes <= np.count_nonzero(labelled) else np.zeros_like(labelled)
