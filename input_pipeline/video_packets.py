"""A video's packets, which are its frames as stored: their times, and which of them must be decoded to see a few.

Reading packets costs about a hundredth of what decoding them does.
"""

import array
import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from input_pipeline.image_files import MAX_PIXELS, check_size, explained, opened, unreadable

# FFmpeg chooses a reader by content, and some, such as those of playlists, open other files and addresses.
_SELF_CONTAINED = {"format_whitelist": "mov,avi,matroska,mpegts,mpeg,asf,flv,gif", "protocol_whitelist": "none"}
_ONE_PACKET_A_FRAME = ("mov", "avi", "matroska")
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"

SKIP, REFER, SHOW = range(3)
"""What a packet is needed for: nothing, later frames that may refer to it, or its own picture."""


class Timeline(NamedTuple):
    """What the packets say of a video. Stamps count in the stream's time base.

    Attributes:
        stamps: Of the frames that a player shows, in the order shown.
        packets: For each of those frames, its packet's place in the file.
        starts: For each of those frames, the place of the key frame from which it can be decoded.
        is_exact: Whether a decoded frame can be found among `stamps`, so that others need not be decoded to count it.
        is_cut: Whether the file lacks a part of what its header promises.
    """

    stamps: np.ndarray
    packets: np.ndarray
    starts: np.ndarray
    time_base: float
    is_exact: bool
    is_cut: bool

    def seconds(self, index: int) -> float:
        return round(float(self.stamps[min(index, len(self.stamps) - 1)] - self.stamps[0]) * self.time_base, 6)

    def needs(self, wanted: list[int]) -> np.ndarray:
        """`SKIP`, `REFER` or `SHOW` for each packet up to the last that the wanted frames need."""
        needs = np.full(self.packets[wanted].max() + 1, SKIP, np.uint8)
        for index in wanted:
            needs[self.starts[index] : self.packets[index]] = REFER
        needs[self.packets[wanted]] = SHOW
        return needs


@contextlib.contextmanager
def open_video(path: str | os.PathLike[str]) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The file and its main picture track. FFmpeg is handed an open file, so that no name is taken for an address."""
    limit = {"max_pixels": str(MAX_PIXELS)}
    with contextlib.ExitStack() as stack:
        with explained(path):
            file = stack.enter_context(opened(path))
            try:
                container = stack.enter_context(av.open(file, "r", options=limit, container_options=_SELF_CONTAINED))
            except (av.FFmpegError, OSError) as error:
                reason = "it is not a video of a known format, or was cut short before its index. Replace or remove it"
                raise unreadable(path, reason) from error
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.disposition & av.stream.Disposition.attached_pic:
                raise unreadable(path, "it holds no picture track. Remove it")
            if stream.codec_context is None:
                raise unreadable(path, "its codec is not one that FFmpeg decodes. Convert it to H.264")
            check_size(stream.codec_context.height, stream.codec_context.width)
        yield container, stream


def kind_of(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def stamped_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """The stream's packets. AVI stores no presentation times, so a packet's turn takes the place of FFmpeg's guess."""
    is_avi = kind_of(container) == "avi"
    for packet in container.demux(stream):
        if packet.size:
            packet.pts = packet.dts if is_avi else packet.pts
            yield packet


def read_timeline(path: str | os.PathLike[str]) -> Timeline:
    stamps, packets, starts = array.array("q"), array.array("q"), array.array("q")
    keys: list[tuple[int, int]] = []  # The places and stamps of the last two key frames.
    with open_video(path) as (container, stream):
        kind, time_base = kind_of(container), float(stream.time_base or 0)
        is_exact = kind in _ONE_PACKET_A_FRAME and not (kind == "avi" and stream.codec_context.has_b_frames)
        is_cut, end = False, 0
        try:
            for place, packet in enumerate(stamped_packets(container, stream)):
                is_cut |= packet.is_corrupt
                is_exact &= packet.pts is not None
                stamp = end if packet.pts is None else packet.pts
                end = max(end, stamp + (packet.duration or 1))
                if packet.is_keyframe or not place:
                    keys = [*keys[-1:], (place, stamp)]
                # A frame that follows a key frame in the file, but is shown before it, needs the key frame before.
                usable = [key for key, key_stamp in keys if key_stamp <= stamp]
                if usable and not packet.is_discard and not packet.is_corrupt:
                    stamps.append(stamp)
                    packets.append(place)
                    starts.append(usable[-1])
                elif not usable and len(keys) > 1:  # The clock has jumped back.
                    is_exact = False
        except av.FFmpegError:
            is_cut = True
        is_cut = is_cut or _ends_early(container, stream, end, path)
    order = np.argsort(stamps, kind="stable")
    shown, packet_of, start_of = (np.asarray(values, np.int64)[order] for values in (stamps, packets, starts))
    return Timeline(shown, packet_of, start_of, time_base, is_exact and bool(np.diff(shown).all()), is_cut)


def _ends_early(container: InputContainer, stream: av.VideoStream, end: int, path: str | os.PathLike[str]) -> bool:
    """A file that is cut between two packets reads without an error, so only its header can tell."""
    kind, file_size = kind_of(container), os.path.getsize(path)
    if kind == "mov":
        return any(entry.pos + entry.size > file_size for entry in stream.index_entries)
    if kind == "avi":  # FFmpeg shortens the duration of a file that is smaller than its header says.
        return max(end, stream.duration or 0) < stream.frames
    return kind == "matroska" and _stated_matroska_size(path) > file_size


def _stated_matroska_size(path: str | os.PathLike[str]) -> int:
    """Where its one segment ends. 0 for a live recording, which does not say."""
    with opened(path) as file:
        start = file.read(128)
    before, marker, rest = start.partition(_MATROSKA_SEGMENT)
    length = 9 - rest[0].bit_length() if rest else 0  # The first set bit gives the number's length in bytes.
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(rest[:length]) & unknown
    return 0 if size == unknown else len(before + marker) + length + size
