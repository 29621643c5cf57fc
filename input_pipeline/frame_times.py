"""What a frame is, and which frames `--every` takes."""

import math
import os
from typing import NamedTuple

import numpy as np

from input_pipeline.errors import UserError
from input_pipeline.folders import counted
from input_pipeline.image_files import unreadable

_ROUNDING = 1e-6  # Seconds. 0.3 / 0.1 is less than 3 in floating point.


class Frame(NamedTuple):
    """One picture of a video, an animation or a stack."""

    index: int  # type: ignore[assignment]  # Among all of the file's frames, from 0.
    seconds: float | None  # Since frame 0. The pages of a stack have no times.
    rgb: np.ndarray  # uint8 (H, W, 3), upright, and sharing its memory with no other frame.


def check_every(every: float | None) -> None:
    if every is not None and not 0 < every < math.inf:
        raise UserError(f"--every is {every}, but must be a number of seconds above 0. Leave it out for every frame.")


def incomplete(path: str | os.PathLike[str], frames: int) -> UserError:
    return unreadable(path, f"it is cut short or damaged after {counted(frames, 'frame')}. Copy it again, if you can")


class Sampler:
    """Takes the first frame at or after each multiple of `every` seconds, from the frame numbered `start` onwards."""

    def __init__(self, every: float | None, start: int = 0) -> None:
        check_every(every)
        self._every, self._start, self._taken = every, start, -math.inf

    def from_frame(self, start: int) -> "Sampler":
        """A fresh one, which takes no frame before `start` either."""
        return Sampler(self._every, max(start, self._start))

    def takes(self, index: int, seconds: float | None) -> bool:
        """Ask once about every frame, in order."""
        if self._every and seconds is not None:
            if (interval := (seconds + _ROUNDING) // self._every) <= self._taken:
                return False
            self._taken = interval
        return index >= self._start
