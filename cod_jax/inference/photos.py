"""The photos that a caller hands to a model, and the memory that each will need."""

import datetime
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags

from input_pipeline.arrays import as_array, detached, is_array, is_one_image
from input_pipeline.decoding import exif_value, header
from input_pipeline.errors import UserError
from input_pipeline.folders import is_video_name
from input_pipeline.image_files import unreadable
from input_pipeline.images import Photo, Source, note_frames, pixel_count, read_photo

BYTES_PER_PIXEL = 16
"""The peak while a photo is decoded and turned upright. Its mask and pictures, made one at a time, need no more."""


def bytes_to_predict(image: Source) -> int:
    return BYTES_PER_PIXEL * pixel_count(image)


def read_first_frame(image: Source) -> Photo:
    """The photo, with a note if its file has further frames."""
    if isinstance(image, str | os.PathLike) and is_video_name(image):
        raise unreadable(image, "it is a clip, where a photo is needed. cod_jax.predict and cod predict take clips")
    photo = read_photo(image)
    note_frames(image, photo.frames)
    return photo


def taken_at(path: Path) -> str | None:
    """The time on the camera's clock, as "2024-05-01 06:30:00". None if the photo's EXIF has no valid one."""
    try:
        with header(path) as image:
            original = exif_value(image, ExifTags.Base.DateTimeOriginal, ExifTags.IFD.Exif)
            text = str(original or exif_value(image, ExifTags.Base.DateTime))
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
