"""What was found in one photo or frame. Tables and the gallery are written from these records alone."""

import re
from pathlib import Path
from typing import Any, NamedTuple


class Find(NamedTuple):
    """An object, in the pixels of the upright picture. `segmentation` is its shape, as COCO's format stores it."""

    confidence: float | None
    x: int
    y: int
    width: int
    height: int
    area: int
    segmentation: Any = None


class Finding(NamedTuple):
    """One photo or frame. A model that was not calibrated has None for `presence` and for each confidence.

    Attributes:
        file: What the user knows it by: its path within the folder that was given. It may hold undecodable bytes.
        path: Where the file lies.
        frame: Its index in a clip or stack, from 0. None for a photo.
        time: When a photo was taken, as "2024-05-01 06:30:00", or a frame's position in seconds. None if unknown.
        width, height: Of the upright picture.
        objects: The most confident first. Tables number them from 1.
        thumbnail: An encoded picture for the gallery, if one was asked for.
    """

    file: str
    path: Path
    frame: int | None
    time: str | float | None
    width: int
    height: int
    presence: float | None
    objects: tuple[Find, ...]
    thumbnail: bytes = b""


def as_text(name: str) -> str:
    """A file's name as valid text. Bytes that are not UTF-8 are spelled as in a URL, such as %E9."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)
