"""Samples of any depth as 8 bits."""

import numpy as np

from input_pipeline.arrays import is_array
from input_pipeline.image_files import unreadable

_SENSOR_BITS = (8, 10, 12, 14, 16)
_FEW_LEVELS = 32  # A deep photo that would keep fewer grey levels than this is stretched.


def narrowed(array: np.ndarray) -> np.ndarray:
    """Booleans as 0/255, and plain integers such as `np.where` gives as uint8."""
    if array.dtype == bool:
        return array * np.uint8(255)
    if array.dtype.kind in "iu" and array.dtype.str[1:] not in ("u1", "u2") and 0 <= array.min() <= array.max() <= 255:
        return array.astype(np.uint8)
    return array


def to_8_bits(array: np.ndarray, source: object) -> np.ndarray:
    """Scales the whole range of the array's type to 0-255."""
    if array.dtype == np.uint8:
        return array
    is_file = not is_array(source)  # Pillow gives some 16-bit files as int32.
    if array.dtype.str[1:] == "u2" or (is_file and array.dtype.str[1:] == "i4"):
        return ((array.clip(0, 65535).astype(np.uint32) + 128) // 257).astype(np.uint8)
    if array.dtype.kind != "f":
        raise unreadable(source, f"it is {array.dtype}. Give uint8, uint16, or floats in [0, 1]", "the array")
    low, high, slack = array.min(), array.max(), 1e-3  # Resizing overshoots by a rounding error.
    if not (low >= -slack and high <= 1 + slack):
        raise unreadable(source, f"its floats run from {low:g} to {high:g}. Scale them to [0, 1]", "the array")
    return np.rint(array * np.float32(255)).astype(np.uint8)


def exposed(samples: np.ndarray) -> np.ndarray:
    """A deep photo in 8 bits. Few sensors fill 16: a camera uses the lower 10 to 14, a thermal one a narrow band."""
    step = max(1, int((samples.size / 250_000) ** 0.5))
    probe = samples[::step, ::step]
    least, most = int(samples.min()), int(samples.max())
    low, high = np.percentile(probe, [0.1, 99.9])  # Without the dead and the stuck pixels.
    if low == high:
        low, high = least, most
    if least >= 0 and most < 1 << 16:
        widened = not (probe % 257).any() and most >= 257  # It was an 8-bit photo, however dark.
        shift = 8 if widened else next(bits for bits in _SENSOR_BITS if most < 1 << bits) - 8
        if widened or shift == 0 or low == high or high - low >= _FEW_LEVELS << shift:
            return (samples >> shift).astype(np.uint8)
    scaled = (samples.astype(np.float32) - np.float32(low)) * np.float32(255 / max(high - low, 1))
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
