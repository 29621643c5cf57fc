"""Overlay clips: VP9 in WebM, which browsers play, and whose encoder is free of the GPL."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import cv2
import numpy as np

from input_pipeline.errors import UserError

CLIP_SUFFIX = ".webm"

_TICKS = 1000  # A second's. WebM counts in milliseconds.
_PAGE_SECONDS = 0.5
_QUALITY = {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0", "crf": "38", "b": "0", "g": "60"}
_LIMITED_RANGE, _SRGB = 1, 13  # FFmpeg's numbers.


class ClipWriter:
    """Encodes pictures as they come, each to be shown from its own time. If none is added, no file is made."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files = contextlib.ExitStack()
        self._stream: Any = None
        self._held: Any = None  # The latest packet, whose duration the next one settles.
        self._tick, self._duration = -1, round(_PAGE_SECONDS * _TICKS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._explained(), self._files:
            if self._stream:
                self._write([*self._stream.encode(), None])

    def add(self, picture: np.ndarray, seconds: float | None) -> None:
        """A uint8 RGB picture. Those with no time, such as the pages of a stack, follow at two a second."""
        import av

        if seconds is None:
            seconds = self._tick / _TICKS + _PAGE_SECONDS if self._stream else 0
        with self._explained():
            if not self._stream:
                self._open(*picture.shape[:2])
            codec = self._stream.codec_context
            frame = av.VideoFrame.from_numpy_buffer(_fitted(picture, codec.height, codec.width), "rgb24")
            frame = self._convert(frame, "out_color_matrix=bt709:out_range=limited")
            frame.time_base = codec.time_base
            frame.pts = self._tick = max(self._tick + 1, round(seconds * _TICKS))
            self._write(self._stream.encode(frame))

    def _open(self, height: int, width: int) -> None:
        import av

        from input_pipeline.video_pixels import BT709, Converter, thread_count

        file = self._files.enter_context(self._path.open("wb"))
        self._container = self._files.enter_context(av.open(file, "w", format="webm"))
        self._stream = self._container.add_stream("libvpx-vp9", options=_QUALITY)
        self._convert = Converter("yuv420p")
        codec = self._stream.codec_context
        codec.height, codec.width = height + height % 2, width + width % 2  # Hardware decoders want even sides.
        codec.pix_fmt, codec.time_base = "yuv420p", Fraction(1, _TICKS)
        codec.colorspace, codec.color_primaries, codec.color_trc = BT709, BT709, _SRGB
        codec.color_range, codec.thread_count = _LIMITED_RANGE, thread_count()

    def _write(self, packets: list[Any]) -> None:
        """The last picture, which None follows, stays for as long as the one before it."""
        for packet in packets:
            if self._held is not None:
                self._duration = self._duration if packet is None else packet.pts - self._held.pts
                self._held.duration = self._duration
                self._container.mux(self._held)
            self._held = packet

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = self._path.parent
            raise UserError(f"Cannot write a clip in {folder}: {error.strerror or error}.", folder) from error


def _fitted(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """A clip has one size. A picture of another is shrunk if need be, and filled out with black."""
    if (scale := min(height / picture.shape[0], width / picture.shape[1])) < 1:
        size = [max(1, round(side * scale)) for side in picture.shape[1::-1]]
        picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
    return cv2.copyMakeBorder(picture, 0, height - picture.shape[0], 0, width - picture.shape[1], cv2.BORDER_CONSTANT)
