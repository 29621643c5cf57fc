"""Which of the pictures in an image file are its frames."""

import itertools
from collections.abc import Iterator
from typing import Any

from PIL import ExifTags, Image

from input_pipeline.image_files import DECODER_ERRORS

_WITH_FRAMES = ("TIFF", "GIF", "PNG", "WEBP", "AVIF")
_REDUCED_OR_MASK = 0b101  # Bits of a TIFF page's NewSubfileType.
BROKEN_FRAME = (*DECODER_ERRORS, TypeError, IndexError, KeyError)


def frame_numbers(image: Any) -> Iterator[int]:
    """Moves the image to each of its frames in turn. A TIFF's thumbnails, pyramid levels and masks are not frames."""
    width, height = image.size
    for number in itertools.count():
        try:
            image.seek(number)
        except EOFError:
            return
        if number and image.format == "TIFF":
            # Not every writer marks a reduced copy, which has the first page's shape at half its size or less.
            has_shape = abs(image.width * height - image.height * width) <= max(width, height)
            is_reduced = has_shape and image.width < width and image.width <= (width + 1) // 2
            if is_reduced or image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _REDUCED_OR_MASK:
                continue
        yield number


def frame_count(image: Image.Image) -> int:
    """A phone's JPEG carries previews of itself, which do not count."""
    try:
        if image.format != "TIFF":
            return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        count = len(list(frame_numbers(image)))
        image.seek(0)
        return count
    except BROKEN_FRAME as error:
        raise OSError("a frame after the first is broken") from error


def has_second_frame(image: Image.Image) -> bool:
    try:
        if image.format == "TIFF":
            return len(list(itertools.islice(frame_numbers(image), 2))) > 1
        return image.format in _WITH_FRAMES and getattr(image, "is_animated", False)
    except BROKEN_FRAME:
        return True
