"""A decoded video frame as a player shows it: in its colours, with square pixels, and upright."""

import av
import cv2
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorTrc

from input_pipeline.parallel import worker_count

BT709, _UNSTATED = 1, 2  # FFmpeg's numbers for colour matrices.
_HD_WIDTH, _SD_HEIGHT = 1280, 576
_HDR = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)  # HLG, which phones record by default, and PQ.
_TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
_MOST_THREADS = 4  # Each holds frames of its own.


def thread_count() -> int:
    return min(worker_count(), _MOST_THREADS)


class Converter:
    """FFmpeg's `scale` filter, to a pixel format. Unlike `VideoFrame.reformat`, it can undo HDR."""

    def __init__(self, pixel_format: str) -> None:
        self._format = pixel_format
        self._steps: list[tuple[str, str]] = []

    def __call__(self, frame: av.VideoFrame, options: str) -> av.VideoFrame:
        source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        colours = f"colorspace={frame.colorspace}:range={frame.color_range}"
        steps = [("buffer", f"{source}:{colours}"), ("scale", options), ("format", self._format), ("buffersink", "")]
        if steps != self._steps:
            self._graph, self._steps = Graph(), steps
            self._graph.threads = thread_count()
            self._graph.link_nodes(*(self._graph.add(*step) for step in steps)).configure()
        self._graph.vpush(frame)
        return self._graph.vpull()


class Display:
    """Converts the frames of one video."""

    def __init__(self) -> None:
        self._convert = Converter("rgb24")
        self._matrix: np.ndarray | None = None

    def rgb(self, frame: av.VideoFrame, pixel_aspect: float) -> np.ndarray:
        """uint8 (H, W, 3). Pixels that are not square change the width."""
        if self._matrix is None:
            stated = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = np.eye(3) if stated is None else np.frombuffer(bytes(stated), np.int32).reshape(3, 3)
        if frame.colorspace == _UNSTATED and (frame.width >= _HD_WIDTH or frame.height > _SD_HEIGHT):
            frame.colorspace = BT709  # As players guess.
        size = f"w={max(1, round(frame.width * pixel_aspect))}:h=ih"
        converted = self._convert(frame, f"{size}:{_TO_SDR}" if frame.color_trc in _HDR else size)
        return _upright(converted.to_ndarray(), self._matrix)


def _upright(rgb: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """A display matrix shows the stored point (x, y) at (x, y) @ matrix. The nearest quarter turn or mirror is used."""
    across, down = matrix[0, 0], matrix[1, 1]
    if abs(matrix[0, 1]) > abs(across):
        rgb, across, down = cv2.transpose(rgb), matrix[1, 0], matrix[0, 1]
    if across < 0 or down < 0:
        return cv2.flip(rgb, -1 if across < 0 and down < 0 else int(across < 0))
    return np.ascontiguousarray(rgb)
