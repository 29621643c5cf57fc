"""Small videos whose frames say which they are."""

from fractions import Fraction

import av
import numpy as np

SHAPE = (48, 64)


def numbered(index, shape=SHAPE):
    """The index in binary, as eight bars, above a texture that moves."""
    frame = np.empty((*shape, 3), np.uint8)
    frame[:] = (128 + 60 * np.sin((np.arange(shape[1]) + index) / 3))[:, None]
    frame[:16] = np.where(index >> (np.arange(shape[1]) * 8 // shape[1]) & 1, 220, 30)[:, None]
    return frame


def number_of(rgb):
    bars = rgb[8, (np.arange(8) * 2 + 1) * rgb.shape[1] // 16, 1] > 128
    return int(bars @ (1 << np.arange(8)))


def write_clip(path, frames=30, codec="libx264", *, stamps=None, rate=10, options=(), muxing=(), prepare=None):
    """`frames` is a count of numbered frames, or the frames. `stamps` are in milliseconds."""
    frames = [numbered(index) for index in range(frames)] if isinstance(frames, int) else frames
    with av.open(str(path), "w", options=dict(muxing)) as container:
        stream = container.add_stream(codec, rate, options=dict(options))
        first, context = frames[0], stream.codec_context
        context.height, context.width = getattr(first, "shape", ())[:2] or (first.height, first.width)
        context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        context.thread_count = 1
        if stamps is not None:
            context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, picture in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(picture) if isinstance(picture, np.ndarray) else picture
            frame.pts = index if stamps is None else stamps[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
