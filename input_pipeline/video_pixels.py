"""A decoded video frame as a player shows it: in its colours, with square pixels, and upright."""

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, ColorTrc, VideoReformatter

_UNSTATED = 2  # AVCOL_SPC_UNSPECIFIED
_HDR = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)  # HLG, which phones record by default, and PQ.
_TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
_HD_WIDTH, _SD_HEIGHT = 1280, 576


class Display:
    """Converts the frames of one video. It keeps FFmpeg's tables from one frame to the next."""

    def __init__(self) -> None:
        self._converter = VideoReformatter()
        self._matrix: np.ndarray | None = None
        self._tone_map: av.filter.Graph | None = None

    def rgb(self, frame: av.VideoFrame, pixel_aspect: float) -> np.ndarray:
        """uint8 (H, W, 3). Pixels that are not square change the width."""
        if self._matrix is None:
            stated = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = np.eye(2) if stated is None else np.frombuffer(stated, np.int32).reshape(3, 3)[:2, :2] / 1
        if frame.color_trc in _HDR:
            frame = self._without_hdr(frame)
        is_hd = frame.width >= _HD_WIDTH or frame.height > _SD_HEIGHT
        converted = self._converter.reformat(
            frame,
            width=max(1, round(frame.width * pixel_aspect)),
            format="rgb24",
            src_colorspace=Colorspace.ITU709 if frame.colorspace == _UNSTATED and is_hd else None,  # As players guess.
            src_color_range=frame.color_range,
            threads=1,
        )
        return _upright(converted.to_ndarray(), self._matrix)

    def _without_hdr(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Read as ordinary video, it would be dim and pale. FFmpeg takes seconds to make its table, at the first frame."""
        if self._tone_map is None:
            graph = self._tone_map = av.filter.Graph()
            source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
            steps = [
                ("buffer", f"{source}:colorspace={frame.colorspace}:range={frame.color_range}"),
                ("scale", _TO_SDR),
            ]
            graph.link_nodes(*(graph.add(*step) for step in [*steps, ("format", "rgb24"), ("buffersink",)])).configure()
        self._tone_map.vpush(frame)
        return self._tone_map.vpull()


def _upright(rgb: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """A display matrix shows the stored point (x, y) at (x, y) @ matrix. The nearest quarter turn or mirror is used."""
    (across, _), (_, down) = matrix
    if abs(matrix[0, 1]) > abs(across):
        rgb, across, down = cv2.transpose(rgb), matrix[1, 0], matrix[0, 1]
    if across < 0 or down < 0:
        return cv2.flip(rgb, -1 if across < 0 and down < 0 else int(across < 0))
    return np.ascontiguousarray(rgb)
