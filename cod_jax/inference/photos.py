"""The photos that a caller hands to a model, and the memory that each will need."""

import datetime
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from input_pipeline.arrays import as_array, detached, is_array, is_one_image
from input_pipeline.decoding import header
from input_pipeline.errors import UserError
from input_pipeline.images import Photo, Source, note_frames, pixel_count, read_photo

BYTES_PER_PIXEL = 16
"""The peak while a photo is decoded and turned upright. Its mask and pictures, made one at a time, need no more."""


def bytes_to_predict(image: Source) -> int:
    return BYTES_PER_PIXEL * pixel_count(image)


def read_first_frame(image: Source) -> Photo:
    """The photo, with a note if its file has further frames."""
    photo = read_photo(image)
    note_frames(image, photo.frames)
    return photo


def taken_at(path: Path) -> str | None:
    """The time on the camera's clock, as "2024-05-01 06:30:00". None if the photo's EXIF has no valid one."""
    try:
        with header(path) as image:
            exif = Image.Image.getexif(image)  # The PNG plugin's own method would decode every pixel.
            tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        text = str(tags.get(ExifTags.Base.DateTimeOriginal) or tags.get(ExifTags.Base.DateTime))
        return str(datetime.datetime.strptime(text[:19].replace("-", ":").replace("/", ":"), "%Y:%m:%d %H:%M:%S"))
    except ValueError:
        return None


def each_image(images: Any) -> Iterator[Source]:
    """The images of a collection, each copied as it is reached, since a generator may refill one buffer."""
    if is_one_image(images):
        given = f"array of shape {tuple(np.shape(images))}" if is_array(images) else "image"
        raise UserError(f"predict_many takes several images, and got one {given}. Call predict, or put it in a list.")
    # An array that can be walked through is left where it is, which may be on disk.
    return map(detached, as_array(images) if is_array(images) and not isinstance(images, Iterable) else images)
