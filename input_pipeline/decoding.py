"""From a file to its upright samples, with every bit that it holds."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from input_pipeline.image_files import DECODER_ERRORS, File, check_size, explained, opened, unreadable
from input_pipeline.pages import frame_count

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_END = b"\xff\xd9"
_JPEG_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")  # Not a stuffed byte, a restart or padding.
_BETWEEN_SCANS = b"\xc4\xda\xdb\xdd"
_TAG = ExifTags.Base
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Decoded(NamedTuple):
    """A file's first frame. `pixels` is an array where Pillow would lose bits: (H, W) or (H, W, C), in RGB order."""

    pixels: Image.Image | np.ndarray
    lossy: bool = False
    frames: int = 1
    icc_profile: bytes | None = None


def decode(source: File | Image.Image) -> Decoded:
    """Reads a file, a NumPy `.npy` file included, by its content. A PIL image is only turned upright."""
    with explained(source):
        if isinstance(source, Image.Image):
            return _loaded(source)  # Its owner has chosen a frame.
        with opened(source) as file:
            if _is_npy(file):
                return Decoded(_npy(file, source))
            try:
                image = identified(file)
            except UnidentifiedImageError:
                return Decoded(_other_tiff(file, source))
            frames = frame_count(image)
            try:
                return decode_frame(image, file)._replace(frames=frames)
            except OSError:
                if image.format not in ("JPEG", "MPO") or (whole := _without_end_marker(file)) is None:
                    raise
                return whole


def decode_frame(image: Image.Image, file: IO[bytes]) -> Decoded:
    """The frame that an image, which was opened from `file`, stands at."""
    if _is_deep_colour(image) and (samples := _deep_samples(file, image.tell())) is not None:
        return Decoded(_turned(samples, orientation(image)), icc_profile=image.info.get("icc_profile"))
    return _loaded(image)


@contextlib.contextmanager
def header(source: File) -> Iterator[Image.Image]:
    """The image with none of its pixels decoded."""
    with explained(source), opened(source) as file:
        yield identified(file)


def stored_size(source: File) -> tuple[int, int]:
    """The upright (height, width), from the header alone."""
    with explained(source), opened(source) as file:
        if _is_npy(file):
            version = np.lib.format.read_magic(file)
            read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            *_, height, width = (1, 1, *(side for side in read(file)[0] if side > 4))  # Without batch and channels.
            return height, width
        try:
            image = identified(file)
        except UnidentifiedImageError:
            tags = _tiff_tags(file)
            return tags[_TAG.ImageLength], tags[_TAG.ImageWidth]
        return image.size if orientation(image) >= 5 else image.size[::-1]


def loaded_copy(image: Image.Image) -> Image.Image:
    """A copy that reads as the image does now, whatever becomes of its file or its frame."""
    with explained(image):
        _load(image)
        copy = image.copy()
    vars(copy).update(format=image.format, filename=getattr(image, "filename", ""))
    return copy


def orientation(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied."""
    if image.format == "TIFF":  # The decoders turn these themselves.
        return 1
    value = exif_value(image, _TAG.Orientation)
    return value if value in _UPRIGHT else 1


def exif_value(image: Image.Image, tag: int, ifd: int | None = None) -> Any:
    """None if it is missing or damaged, since viewers show a photo whatever its metadata."""
    try:
        # The base class's method: the PNG plugin's decodes every pixel, to look for EXIF after them.
        exif = Image.Image.getexif(image)
        return (exif.get_ifd(ifd) if ifd else exif).get(tag)
    except (*DECODER_ERRORS, IndexError, TypeError):
        return None


def identified(file: IO[bytes]) -> Image.Image:
    """`Image.open`, with the HEIF plug-in, which is not registered for the caller's own use."""
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(8)[4:] != b"ftyp":
            raise
    from pi_heif import HeifImageFile

    file.seek(0)
    try:
        image = HeifImageFile(file)
    except SyntaxError as error:  # Videos begin alike.
        raise UnidentifiedImageError from error
    check_size(image.height, image.width)
    return image


def _load(image: Image.Image) -> None:
    check_size(image.height, image.width)
    image.load()


def _loaded(image: Image.Image) -> Decoded:
    turn = _UPRIGHT.get(orientation(image))
    _load(image)
    upright = image if turn is None else image.transpose(turn)
    pixels = np.asarray(upright) if upright.mode.startswith(("I", "F")) else upright
    return Decoded(pixels, image.format in ("JPEG", "MPO", "HEIF", "AVIF"), 1, image.info.get("icc_profile"))


def _without_end_marker(file: IO[bytes]) -> Decoded | None:
    """A JPEG that lacks only its end marker, as some phones write panoramas, with data of their own in its place.

    Given an end marker, the decoder makes up whatever is missing. So the file is also decoded with junk after it:
    if no pixel changes, every pixel came from the file.
    """
    with contextlib.suppress(*DECODER_ERRORS):
        identified(file)  # Leaves the file at the first scan.
        position = file.tell()
        file.seek(0)
        data = file.read()
        while (marker := _JPEG_MARKER.search(data, position)) and marker[1] in _BETWEEN_SCANS:
            position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        data = data[: marker.start() if marker else None].removesuffix(b"\xff")
        image = identified(io.BytesIO(data + _JPEG_END))
        junk = b"\xa5" * 32 + (_JPEG_END if image.info.get("progressive") else b"")
        ended, padded = _loaded(image), _loaded(identified(io.BytesIO(data + junk)))
        if ended.pixels.tobytes() == padded.pixels.tobytes():
            return ended
    return None


def _is_deep_colour(image: Any) -> bool:
    """Whether it has 16 bits in each colour, of which Pillow keeps the upper 8."""
    return image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[:1])


def _deep_samples(file: IO[bytes], page: int = 0) -> np.ndarray | None:
    import cv2

    data = np.frombuffer(file.getbuffer(), np.uint8) if isinstance(file, io.BytesIO) else np.memmap(file, mode="r")
    try:
        (samples,) = cv2.imdecodemulti(data, cv2.IMREAD_UNCHANGED, range=(page, page + 1))[1]
    except (cv2.error, ValueError):
        return None
    return samples if samples.ndim == 2 else samples[..., [2, 1, 0, 3][: samples.shape[2]]]


def _is_npy(file: IO[bytes]) -> bool:
    start = file.read(6)
    file.seek(0)
    return start == b"\x93NUMPY"


def _npy(file: IO[bytes], source: File) -> np.ndarray:
    check_size(*stored_size(source))
    try:
        return np.load(file, allow_pickle=False)
    except ValueError as error:
        raise unreadable(source, "it is cut short, or holds Python objects and not one array of numbers") from error


def _tiff_tags(file: IO[bytes]) -> Image.Exif:
    file.seek(0)
    if file.read(4) not in _TIFF_SIGNATURES:
        raise UnidentifiedImageError
    tags = Image.Exif()
    file.seek(0)
    tags.load_from_fp(file)
    if _TAG.ImageWidth not in tags or _TAG.ImageLength not in tags:
        raise OSError("its TIFF header is incomplete")
    check_size(tags[_TAG.ImageLength], tags[_TAG.ImageWidth])
    return tags


def _other_tiff(file: IO[bytes], source: File) -> np.ndarray:
    """Floating-point colour, which Pillow does not open."""
    tags = _tiff_tags(file)
    bands, bits = tags.get(_TAG.SamplesPerPixel, 1), np.max(tags.get(_TAG.BitsPerSample, 1))
    if bands > 1 and tags.get(_TAG.PhotometricInterpretation) != 2 and bands != 3:
        raise unreadable(source, f"it has {bands} bands, and does not say which are colours. Save one or three of them")
    interleaved = bands == 1 or tags.get(_TAG.PlanarConfiguration, 1) == 1  # OpenCV scrambles deep planes.
    if bands > 4 or not interleaved or (samples := _deep_samples(file)) is None:
        raise unreadable(source, f"this kind of TIFF ({bands} bands of {bits} bits) is not supported. Save it as PNG")
    return samples


def _turned(samples: np.ndarray, exif_orientation: int) -> np.ndarray:
    if (turn := _UPRIGHT.get(exif_orientation)) is None:
        return samples
    return np.dstack([np.asarray(Image.fromarray(one).transpose(turn)) for one in np.moveaxis(samples, -1, 0)])
