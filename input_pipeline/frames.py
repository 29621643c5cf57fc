"""Files of several frames: videos, which FFmpeg decodes, and animations and TIFF stacks, which Pillow does."""

import os
from collections.abc import Iterator
from typing import IO

import numpy as np

from input_pipeline.decoding import decode_frame, header, identified
from input_pipeline.errors import UserError
from input_pipeline.folders import is_video_name
from input_pipeline.frame_times import Frame, Sampler, incomplete
from input_pipeline.image_files import explained, opened
from input_pipeline.images import as_rgb
from input_pipeline.pages import BROKEN_FRAME, frame_numbers, has_second_frame

_VIDEO_STARTS = ((4, b"ftypisom"), (4, b"ftypmp4"), (4, b"ftypqt"), (8, b"AVI "), (0, b"\x1a\x45\xdf\xa3"))
_NO_DELAY, _USUAL_DELAY = 10, 100  # Milliseconds. Browsers give the second to a frame that asks for the first or less.


def is_clip(path: str | os.PathLike[str]) -> bool:
    """Whether `read_frames` is its reader. The further pictures of a phone's JPEG or HEIC do not make it a clip."""
    if _is_video(path):  # Asked first, since the HEIF reader would load all of an MP4 before turning it down.
        return True
    try:
        with header(path) as image:
            return has_second_frame(image)
    except UserError:
        return False


def read_frames(path: str | os.PathLike[str], every: float | None = None, start: int = 0) -> Iterator[Frame]:
    """A clip's frames, decoded as they are asked for. A damaged clip gives those it has, and then raises `UserError`.

    Args:
        path: A video, an animation or a TIFF stack.
        every: Takes the first frame at or after each multiple of these seconds. A stack has no times, so is read whole.
        start: Leaves out the frames whose index is lower, to go on with an earlier reading.
    """
    sampler = Sampler(every, start)
    if not _is_video(path):
        return _image_frames(path, sampler)
    from input_pipeline.video import video_frames

    return video_frames(path, sampler)


def _is_video(path: str | os.PathLike[str]) -> bool:
    """By its name or its first bytes: what a website calls a GIF is often an MP4."""
    try:
        with opened(path) as file:
            start = file.read(12)
    except OSError:
        start = b""
    return is_video_name(path) or any(start.startswith(mark, at) for at, mark in _VIDEO_STARTS)


def _image_frames(path: str | os.PathLike[str], sampler: Sampler) -> Iterator[Frame]:
    """`explained` holds for a whole thread, so it is left before each frame is handed over."""
    with explained(path):
        file = opened(path)
    with file:
        steps = _steps(path, file, sampler)
        while True:
            with explained(path):
                frame = next(steps, None)
            if frame is None:
                return
            yield frame


def _steps(path: str | os.PathLike[str], file: IO[bytes], sampler: Sampler) -> Iterator[Frame]:
    image, count, elapsed = identified(file), 0, 0
    is_timed = image.format != "TIFF"
    try:
        for _ in frame_numbers(image):
            seconds = elapsed / 1000 if is_timed else None
            if sampler.takes(count, seconds):
                yield Frame(count, seconds, np.array(as_rgb(decode_frame(image, file).pixels, path)))
            if is_timed:
                image.load()  # Each frame is drawn over the last, and some formats give its duration only now.
                elapsed += delay if (delay := image.info.get("duration", 0)) > _NO_DELAY else _USUAL_DELAY
            count += 1
    except UserError:
        raise
    except BROKEN_FRAME as error:
        raise incomplete(path, count) from error
    if image.format == "GIF" and _lacks_gif_trailer(file):
        raise incomplete(path, count)


def _lacks_gif_trailer(file: IO[bytes]) -> bool:
    """Whether it stops right after a frame, which Pillow takes for the end."""
    file.seek(-8, os.SEEK_END)
    tail = file.read()
    return tail.endswith(b"\0") and not tail.rstrip(b"\0").endswith(b";")
