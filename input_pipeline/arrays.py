"""Images held in memory by NumPy, JAX, PyTorch or anything else that converts to an array."""

import os
from typing import Any

import numpy as np
from PIL import Image

from input_pipeline.decoding import loaded_copy
from input_pipeline.errors import UserError

_CHANNEL_COUNTS = (1, 3, 4)


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, Image.Image)


def as_array(value: Any) -> np.ndarray:
    """A NumPy array, which may share memory with `value`. Floats that NumPy lacks, such as bfloat16, become float32."""
    if hasattr(value, "detach"):  # PyTorch converts no tensor that has a gradient, is on a GPU, or is bfloat16.
        value = value.detach().cpu()
        value = value.float() if "bfloat" in str(value.dtype) else value
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.kind == "V" and "float" in array.dtype.name else array


def one_image(value: Any) -> np.ndarray:
    """An array as (H, W), (H, W, 3) or (H, W, 4). Its channels may come first, as in PyTorch."""
    array = as_array(value)
    if array.ndim == 3 and array.shape[2] not in _CHANNEL_COUNTS and array.shape[0] in _CHANNEL_COUNTS:
        array = np.moveaxis(array, 0, -1)
    if array.size == 0 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UserError(f"An image array must be (H, W) or (H, W, C) with 1, 3 or 4 channels, not {array.shape}.")
    return array[..., 0] if array.shape[2:] == (1,) else array


def is_one_image(value: Any) -> bool:
    """Whether this is one image, as apart from a stack or an iterable of them. (3, H, W) counts as three grey ones."""
    if is_array(value):
        shape = np.shape(value)
        return len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNEL_COUNTS)
    return isinstance(value, str | os.PathLike | Image.Image)


def detached(source: Any) -> Any:
    """A copy of an image that is in memory, for work on another thread: a generator may reuse or close it by then."""
    if isinstance(source, Image.Image):
        return loaded_copy(source)
    return as_array(source).copy() if is_array(source) else source
