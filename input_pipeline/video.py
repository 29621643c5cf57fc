"""A video's frames, decoded by FFmpeg through PyAV. Of the frames that are not wanted, few are decoded."""

import collections
import itertools
import os
from collections.abc import Iterator

import av
import numpy as np
from av.video.frame import PictureType

from input_pipeline.frame_times import Frame, Sampler, incomplete
from input_pipeline.image_files import unreadable
from input_pipeline.video_packets import REFER, SHOW, SKIP, kind_of, open_video, read_timeline, stamped_packets
from input_pipeline.video_pixels import Display, thread_count


def video_frames(path: str | os.PathLike[str], sampler: Sampler) -> Iterator[Frame]:
    video = _Video(path)
    timeline, start = video.timeline, 0
    count = len(timeline.stamps)
    if timeline.is_exact:
        trial = sampler.from_frame(0)
        wanted = collections.deque(index for index in range(count) if trial.takes(index, timeline.seconds(index)))
        if wanted:
            yield from video.only(wanted)
        start = wanted[0] if wanted else count
    # Frames are left over where a key frame was not what it claimed. Then decoding them all is the only way.
    if count and (start < count or not timeline.is_exact):
        sampler = sampler.from_frame(start)
        yield from (video.shown(*numbered) for numbered in video.decoded() if sampler.takes(*numbered[:2]))
    if not count or (video.is_damaged and not video.has_frames):
        raise unreadable(path, "it holds no frame that can be decoded. Replace or remove it")
    if timeline.is_cut:
        raise incomplete(path, count)
    if video.is_damaged:
        raise unreadable(path, "some of its frames are damaged. The others were read")


class _Video:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._display = path, Display()
        self.timeline = read_timeline(path)
        self.is_damaged = self.has_frames = self._has_jumped = False
        self._pixel_aspect = 1.0

    def only(self, wanted: collections.deque[int]) -> Iterator[Frame]:
        """Takes each frame off `wanted` as it is given, and stops at one that fails to come or may be wrong."""
        for index, seconds, frame in self.decoded(self.timeline.needs(list(wanted))):
            if self._has_jumped and frame.pict_type != PictureType.I:  # Some cameras refresh a strip in each frame.
                return
            self._has_jumped = False
            if index == wanted[0]:
                yield self.shown(wanted.popleft(), seconds, frame)
            if not wanted or index > wanted[0]:
                return

    def shown(self, index: int, seconds: float, frame: av.VideoFrame) -> Frame:
        try:
            return Frame(index, seconds, self._display.rgb(frame, self._pixel_aspect))
        except av.FFmpegError as error:
            reason = f"FFmpeg cannot turn its {frame.format.name} frames into RGB. Convert it to ordinary H.264"
            raise unreadable(self._path, reason) from error

    def decoded(self, needs: np.ndarray | None = None) -> Iterator[tuple[int, float, av.VideoFrame]]:
        """The index, time and content of every frame that comes of decoding what `needs` says, or everything."""
        timeline = self.timeline
        self.is_damaged, seconds, last = False, 0.0, None
        with open_video(self._path) as (container, stream):
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
            is_avi = kind_of(container) == "avi"
            for index, frame in enumerate(self._frames(stream, stamped_packets(container, stream), needs)):
                self.has_frames = True
                self.is_damaged |= frame.is_corrupt
                if timeline.is_exact:
                    index = int(np.searchsorted(timeline.stamps, frame.pts or 0))
                    if index < len(timeline.stamps) and timeline.stamps[index] == frame.pts:
                        yield index, timeline.seconds(index), frame
                elif is_avi:
                    yield index, timeline.seconds(index), frame
                else:  # Broadcast formats may leave out a frame's time, or set their clock back.
                    step = frame.pts - last if frame.pts is not None and last is not None else 0
                    seconds += (step if step > 0 else frame.duration) * timeline.time_base if index else 0
                    last = frame.pts
                    yield index, round(seconds, 6), frame

    def _frames(
        self, stream: av.VideoStream, packets: Iterator[av.Packet], needs: np.ndarray | None
    ) -> Iterator[av.VideoFrame]:
        codec = stream.codec_context
        codec.thread_type, codec.thread_count = "AUTO", thread_count()
        # Only H.264 marks exactly the frames that no other refers to. In HEVC, a higher layer still may.
        may_drop = codec.name == "h264"
        before = SHOW
        try:
            for need, packet in zip(itertools.repeat(SHOW) if needs is None else needs, packets, strict=False):
                if need != SKIP and not packet.is_corrupt:
                    codec.skip_frame = "NONREF" if may_drop and need == REFER else "DEFAULT"
                    yield from self._decode(codec, packet)
                elif need == SKIP and before != SKIP:
                    yield from self._decode(codec, None)
                    codec.flush_buffers()
                    self._has_jumped = True
                before = need
        except av.FFmpegError:
            self.is_damaged = True
        yield from self._decode(codec, None)

    def _decode(self, codec: av.VideoCodecContext, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return codec.decode(packet)
        except av.FFmpegError:
            self.is_damaged = True
            return []
